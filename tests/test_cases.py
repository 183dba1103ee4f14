"""The corner cases of pooling, slicing and reshaping, each with its right value."""

import json
from pathlib import Path

import numpy as np
import pytest

import tractlab as tl

CASES = json.loads((Path(__file__).parent / "data" / "ops.json").read_text())


def array(entry):
    if entry is None:
        return None
    values = [float(value) if isinstance(value, str) else value for value in entry["values"]]
    return np.array(values, entry["dtype"]).reshape(entry["shape"])


def run(case, fed, **options):
    arrays, count = [array(entry) for entry in case["inputs"]], len(case.get("expected", [None]))
    model, inputs = tl.testing.op_model(
        case["op"], arrays, case["attributes"], inputs=fed, outputs=count, opset=case["opset"]
    )
    plan = model.compile(**options)
    return list(plan.run(inputs).values()), plan


def check(case, fed, device):
    if "error" in case:
        with pytest.raises(tl.TractlabError, match=case["op"]):
            run(case, fed, device=device)
        return
    results, plan = run(case, fed, device=device)
    for got, wanted in zip(results, map(array, case["expected"]), strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got, wanted, rtol={"float16": 1e-3, "float32": 1e-5}.get(got.dtype.name, 1e-14))
    (step,) = (step for step in plan.steps if step.nodes)
    assert step.engine == "tractlab"
    assert step.device == device or "float64" in step.reason


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_corner_case(case, device):
    check(case, 1, device)


@pytest.mark.parametrize("case", [case for case in CASES if len(case["inputs"]) > 1], ids=lambda case: case["id"])
def test_corner_case_with_operands_given_at_run_time(case, device):
    check(case, len(case["inputs"]), device)
