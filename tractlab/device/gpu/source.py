"""The text that is compiled for a launch: its defines, the preludes, its kernel file and the entry point."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tractlab.core.errors import CompileError
from tractlab.device.gpu.driver import ENTRY_POINT
from tractlab.device.gpu.launch import Define, Launch, Operand, Scratch
from tractlab.tasks.base import Task
from tractlab.tasks.formula import Formula

Edits = Mapping[str, str]
"""Text that stands in for files under kernels/, by their names."""

_PACKAGE = Path(__file__).parents[2]
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

NARROW_REACH = 2**30
"""Below this many elements offsets are 32-bit, with room for a kernel to compute some that it never reads."""
_INCLUDE = re.compile(r'\s*#\s*include\s+"(.+)"\s*')
_LINE = re.compile(r'#line (\d+) "(.+)"')
_SPELLINGS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "neg": "-{}",
    "abs": "fabs({})",
    "floor": "floor({})",
    "ceil": "ceil({})",
    "if_less": "less_real({}, {}) ? {} : {}",
}


@cache
def kernel_files() -> Mapping[str, str]:
    """The text of every file under kernels/, by name."""
    paths = sorted(KERNELS.rglob("*.[ch]"))
    return {path.relative_to(KERNELS).as_posix(): path.read_text(encoding="utf-8") for path in paths}


@cache
def folder_hash(folder: str) -> str:
    """A hash of the files in one folder of kernels/, and of the preludes."""
    texts = (text for name, text in kernel_files().items() if name.startswith((folder, "prelude/")))
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def assemble(task: Task, launch: Launch, prelude: str, edits: Edits | None = None) -> str:
    """One whole source. Its `#line` marks make a compiler's errors name the file and line that a person wrote."""
    files = {**kernel_files(), **(edits or {})}
    views = (*task.inputs, *task.outputs)
    # Per name: the type of its elements, its address space, and "const " if the kernel only reads it.
    arrays: dict[str, tuple[str, str, str]] = {}
    for name, bound in launch.buffers.items():
        if isinstance(bound, Operand):
            dtype = views[bound.position].dtype if bound.dtype is None else bound.dtype
            arrays[name] = type_name(dtype), "DEVICE", "const " * (bound.position < len(task.inputs))
        else:
            arrays[name] = type_name(bound.dtype), "DEVICE", "" if isinstance(bound, Scratch) else "const "
    arrays |= {name: (type_name(shared.dtype), "SHARED", "") for name, shared in launch.shared.items()}

    sizes = [size for view in views for size in (view.size, len(view.reach))]
    sizes += [bound.size for bound in launch.buffers.values() if isinstance(bound, Scratch)]
    parameters = "".join(f", {space} {const}{kind} *{name}" for name, (kind, space, const) in arrays.items())
    defines: dict[str, Define] = {
        "WIDE": max(*sizes, math.prod(launch.grid)) >= NARROW_REACH,
        "REAL": "f64" if any(view.dtype == np.float64 for view in views) else "f32",
        "THREADS": launch.threads,
        **dict(zip(("TILE_X", "TILE_Y", "TILE_Z"), launch.threadgroup)),
        **dict(zip(("GRID_X", "GRID_Y", "GRID_Z"), launch.grid)),
        **{f"{name}_t": kind for name, (kind, _, _) in arrays.items()},
        **{f"{name}_space": space for name, (_, space, _) in arrays.items()},
        "KERNEL": f"FUNCTION void body(const Thread at{parameters})",
        **launch.defines,
    }
    double = defines["REAL"] in ("f64", np.dtype(np.float64))
    return "\n".join(
        (
            *(f"#define {name} {_literal(v, double)}" for name, v in defines.items() if not isinstance(v, Formula)),
            *_expanded(prelude, files),
            *_expanded("prelude/common.h", files),
            *(_function(name, value, double) for name, value in defines.items() if isinstance(value, Formula)),
            *_expanded(launch.kernel, files),
            *_entry_point(launch, {name: const + kind for name, (kind, _, const) in arrays.items()}),
        )
    )


def origin(source: str, line: int) -> str:
    """`file:line` for a line of a whole source, for compilers whose messages ignore `#line`."""
    for back, text in enumerate(reversed(source.split("\n")[: line - 1])):
        if mark := _LINE.fullmatch(text):
            return f"{mark[2]}:{int(mark[1]) + back}"
    return f"defines:{line}"


def type_name(dtype: Any) -> str:
    """The dialect's name for a NumPy type, such as `f16`."""
    dtype = np.dtype(dtype)
    return f"{dtype.kind if dtype.kind in 'fi' else 'u'}{8 * dtype.itemsize}"


def _entry_point(launch: Launch, types: Mapping[str, str]) -> Iterator[str]:
    buffers = [(name, f"({types[name]}, {name}, {position})") for position, name in enumerate(launch.buffers)]
    yield '#line 1 "entry point"'
    yield f"ENTRY {ENTRY_POINT}({', '.join(f'BUFFER{about}' for _, about in buffers)} AFTER_BUFFERS({len(buffers)})) {{"
    yield from (f"    SHARED_ARRAY({types[name]}, {name}, {shared.size});" for name, shared in launch.shared.items())
    yield "    PROLOGUE"
    yield from (f"    DEVICE {types[name]} *{name} = BOUND{about};" for name, about in buffers)
    yield f"    body(locate(GROUP_ID, LANE_ID, GRID_X, GRID_Y, GRID_Z), {', '.join(types)});"
    yield "}\n"


def _expanded(name: str, files: Mapping[str, str], parents: tuple[str, ...] = ()) -> Iterator[str]:
    """A file's lines with its includes put in place, since not every compiler can read files."""
    if name not in files or name in parents:
        fault = "includes itself" if name in parents else "is no file under kernels/"
        raise CompileError(f"{' -> '.join((*parents, name))}: {name!r} {fault}")
    yield f'#line 1 "{name}"'
    for number, line in enumerate(files[name].split("\n"), 1):
        if included := _INCLUDE.fullmatch(line):
            yield from _expanded(included[1], files, (*parents, name))
            yield f'#line {number + 1} "{name}"'
        else:
            yield line


def _literal(value: Define, double: bool) -> str:
    if isinstance(value, np.dtype):
        return type_name(value)
    if isinstance(value, tuple):
        return ", ".join(_literal(entry, double) for entry in value)
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            value = float(value if double else np.float32(value))
        if math.isinf(value):
            return "INF" if value > 0 else "(-INF)"
        return "NOT_A_NUMBER" if math.isnan(value) else f"({value!r}{'' if double else 'f'})"
    if isinstance(value, str | Formula):
        return str(value)
    return str(int(value)) if value >= 0 else f"({value})"


def _function(name: str, formula: Formula, double: bool) -> str:
    """A formula as one statement per primitive, so that a shared subtree is computed once."""
    lines: list[str] = []

    def primitive(op: str, *operands: str) -> str:
        call = _SPELLINGS[op].format(*operands) if op in _SPELLINGS else f"{op}_real({', '.join(operands)})"
        lines.append(f"    const real t{len(lines)} = {call};\n")
        return f"t{len(lines) - 1}"

    arguments = [f"argument[{index}]" for index in range(_arity(formula))]
    result = formula.fold(arguments, lambda value: f"(real){_literal(float(value), double)}", primitive)
    return f"FUNCTION real {name}(PRIVATE const real *argument) {{\n{''.join(lines)}    return {result};\n}}"


def _arity(formula: Formula) -> int:
    return int(formula.value) + 1 if formula.op == "argument" else max(map(_arity, formula.operands), default=0)
