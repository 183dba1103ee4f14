"""ONNX's own node cases through `tl.backend`.

`python -m tests.onnx_suite` rewrites docs/ops.md, and `python -m tests.onnx_suite DEVICE` lists the failures on one.
"""

import sys
import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import tractlab as tl
from tractlab.device.ort import onnx_runtime
from tractlab.ops.registry import RULES

PAGE = Path(__file__).parents[1] / "docs/ops.md"
WRONG_CASE = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
"""It expects the divisor to count what `ceil_mode` adds past the padding. Ours and ONNX Runtime's do not."""


@dataclass(frozen=True)
class Outcome:
    name: str
    op: str
    """The op that the case is about, or "" for the expansion of a function into many."""
    plain: bool
    engines: frozenset
    failure: str


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def _arrays(values):
    return [numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def outcome(case, device):
    values = [value for inputs, outputs in case.data_sets for value in (*inputs, *outputs)]
    plain = all(isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" for value in values)
    ops = [node.op_type for node in case.model.graph.node if node.op_type != "Constant"] or ["Constant"]
    op = "" if "_expanded" in case.name or len(ops) > 1 else ops[0]
    engines, failure = {"tractlab"}, ""
    try:
        prepared = tl.backend.prepare(case.model, device, threads=1)
        for inputs, expected in case.data_sets:
            try:
                outputs = prepared.run(_arrays(inputs))
            finally:
                engines = {step.engine for step in prepared.plan.steps if step.nodes} or engines
            Runner.assert_similar_outputs(_arrays(expected), outputs, case.rtol, case.atol)
    except tl.TractlabError as error:
        failure = f"error: {error}"
    except (AssertionError, TypeError) as error:
        failure = f"wrong result: {' '.join(str(error).split())}"
    return Outcome(case.name, op, plain, frozenset(engines), failure)


def ours(outcomes):
    """The failures in which no library had a part."""
    failed = (found for found in outcomes if found.failure and found.name != WRONG_CASE)
    return {found.name: found.failure[:300] for found in failed if found.engines <= {"tractlab", "numpy"}}


def _wrapped(names):
    return ", ".join(f"`{name.removeprefix('test_')}`" for name in names)


def page(outcomes):
    by_op, failures = defaultdict(list), defaultdict(list)
    for found in outcomes:
        by_op[found.op].append(found)
        if found.failure and found.name != WRONG_CASE:
            libraries = " and ".join(sorted(found.engines - {"tractlab"})) or "tractlab"
            failures[libraries, found.failure.partition(":")[0]].append(found.name)
    plain, engines = (
        [found for found in outcomes if found.plain],
        ("tractlab", "onnxruntime", "onnx.reference", "numpy"),
    )
    rows = []
    for op in sorted(by_op.keys() - {""}, key=lambda op: (op not in RULES, op)):
        counts = [sum(engine in found.engines for found in by_op[op]) or "" for engine in engines]
        passed = sum(not found.failure for found in by_op[op])
        rows.append(f"| {op} | {' | '.join(map(str, counts))} | {passed} of {len(by_op[op])} |")
    lines = [
        "# Which op runs where",
        "",
        f"`python -m tests.onnx_suite` writes this page from the node cases of onnx {onnx.__version__}, run on",
        f"`cpu` with ONNX Runtime {onnx_runtime().__version__} installed. {sum(not found.failure for found in plain):,}"
        f" of the {len(plain):,} cases whose inputs and outputs are plain NumPy",
        f"numbers pass, and {sum(not found.failure for found in outcomes):,} of all {len(outcomes):,}.",
        "",
        "A node runs on tractlab's kernels where one fits its types and attributes, else on ONNX Runtime, else on",
        "`onnx.reference`. `plan.table()` gives the engine and the reason for each step of your own model. The suite",
        "passes weights and most operands as inputs, so it sends more to the libraries than a real model does.",
        "[Models](models.md#tflite) lists the TFLite ops.",
        "",
        "## Cases that fail",
        "",
        "Random ops are expected to give NumPy's own numbers, and DFT and STFT to beat float32's rounding.",
        "",
        "| Engine | Fault | Cases |",
        "|---|---|---|",
        *(f"| {engine} | {fault} | {_wrapped(names)} |" for (engine, fault), names in sorted(failures.items())),
        "",
        f"One more case fails because its expected value is wrong. {_wrapped([WRONG_CASE])}",
        "counts the cells that `ceil_mode` adds past the padding in its divisor, and tractlab and ONNX Runtime do not.",
        "",
        "## Cases by op and engine",
        "",
        "Ops that have kernels here come first. A case with no step left after folding counts for tractlab.",
        "",
        f"| Op | {' | '.join(engines)} | Passed |",
        "|---|--:|--:|--:|--:|--:|",
        *rows,
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    results = [outcome(case, sys.argv[1] if sys.argv[1:] else "cpu") for case in cases()]
    for result in results:
        if result.failure:
            print(result.name, sorted(result.engines), result.failure[:200])
    print(f"{sum(r.plain and not r.failure for r in results)} of {sum(r.plain for r in results)} plain cases pass")
    print(f"{len(ours(results))} fail on our own kernels, apart from {WRONG_CASE}")
    if not sys.argv[1:]:
        PAGE.write_text(page(results))
