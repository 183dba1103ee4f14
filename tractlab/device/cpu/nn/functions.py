"""Formulas as vector code. Transcendentals are good to a few float32 roundings, special values included."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.elementary import LN2, exp, horner, log, scaled_exp
from tractlab.device.cpu.values import FLOAT, Operand, Value
from tractlab.tasks.elementwise import MAX_ARGUMENTS
from tractlab.tasks.formula import Formula

_ERF_FLAT = 3.92
"""From here on erf rounds to 1."""

_CYCLES = {"div": 6, "sqrt": 9, "exp": 10, "log": 14, "tanh": 20, "erf": 12, "pow": 50}


def evaluate(b: Builder, formula: Formula, arguments: Sequence[Value], lanes: int) -> Value:
    """The formula over float32 vectors of this many lanes."""
    type = FLOAT.times(lanes)

    def primitive(op: str, *operands: Operand) -> Operand:
        values = [b.lift(operand, type) for operand in operands]
        if op in ("max", "min"):
            for bound, other in ((0, 1), (1, 0)):
                # Against a number, as in Relu, one instruction keeps NaN.
                if isinstance(number := operands[bound], float) and not math.isnan(number):
                    clamped: Value = (b.maximum if op == "max" else b.minimum)(number, values[other])
                    return clamped
        if op == "pow" and isinstance(power := operands[1], float) and power in (1, 2, 3, 4):
            return math.prod([values[0]] * (int(power) - 1), start=values[0])
        if op == "pow" and isinstance(power := operands[1], float) and abs(power) in (0.5, 0.75):
            return _root_power(values[0], power)
        return PRIMITIVES[op](*values)

    leaves: Sequence[Operand] = arguments
    return b.lift(formula.fold(leaves, float, primitive), type)


def cycles(formula: Formula) -> float:
    """Roughly what one vector of it costs."""
    costs: list[float] = []
    nothing: list[None] = [None] * (MAX_ARGUMENTS + 1)
    formula.fold(nothing, lambda _: None, lambda op, *_: costs.append(_CYCLES.get(op, 0.5)))
    return sum(costs)


def power(base: Value, exponent: Value) -> Value:
    """The product is formed in float64, since its rounding error is the result's relative error."""
    b = base.builder
    product = b.minimum(89.0, b.maximum(-104.0, log(abs(base), 7, np.float64) * exponent.to(np.float64)))
    twos = b.intrinsic("rint", product * (1 / LN2))
    size = scaled_exp(b.fma(twos, -LN2, product).to(np.float32), twos.to(np.float32))
    size = b.select(abs(base).equals(1.0) & abs(exponent).equals(math.inf), 1.0, size)
    whole = b.intrinsic("floor", exponent).equals(exponent)
    odd = whole & b.intrinsic("floor", exponent * 0.5).differs(exponent * 0.5)
    result = b.select(odd, b.intrinsic("copysign", size, base), size)
    result = b.select((base < 0.0) & (base > -math.inf) & ~whole, math.nan, result)
    return b.select(base.equals(1.0) | exponent.equals(0.0), 1.0, result)


def _root_power(base: Value, exponent: float) -> Value:
    """The powers that normalisations take, from square roots. Unlike those, a power of -0 or -inf is positive."""
    b = base.builder
    root = b.intrinsic("sqrt", b.select(base.equals(-math.inf), math.inf, base + 0.0))
    size: Value = root if abs(exponent) == 0.5 else root * b.intrinsic("sqrt", root)
    return size if exponent > 0 else 1.0 / size


def tanh(x: Value) -> Value:
    b = x.builder
    small = x * horner(x * x, _fit(math.tanh, 0.6, (5, 0))[0])
    large = 1.0 - 2.0 / (exp(abs(x) * 2.0) + 1.0)
    return b.select(abs(x) < 0.6, small, b.intrinsic("copysign", large, x))


def erf(x: Value) -> Value:
    b, size = x.builder, abs(x)
    above, below = (horner(x * x, terms) for terms in _fit(math.erf, _ERF_FLAT, (5, 5)))
    return b.intrinsic("copysign", b.select(size >= _ERF_FLAT, 1.0, b.minimum(1.0, size * above / below)), x)


@cache
def _fit(function: Callable[[float], float], end: float, degrees: tuple[int, int]) -> list[list[float]]:
    """P and Q, lowest power first, for which `x * P(x * x) / Q(x * x)` has the least relative error up to `end`."""
    x = end * np.sin((np.arange(200) + 0.5) * (math.pi / 400))
    above, below = (np.vander((x / end) ** 2, degree + 1, increasing=True) for degree in degrees)
    system, weights = np.hstack([above * (x / np.vectorize(function)(x))[:, None], -below[:, 1:]]), np.ones(len(x))
    # P = f * Q is linear, and dividing it by the last round's Q makes its residual the error of the ratio.
    for _ in range(4):
        p, rest = np.split(np.linalg.lstsq(system * weights[:, None], weights, rcond=None)[0], [degrees[0] + 1])
        weights = 1 / (below @ (q := np.append(1, rest)))
    return [[float(term) / end ** (2 * power) for power, term in enumerate(terms)] for terms in (p, q)]


PRIMITIVES: Mapping[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "max": lambda x, y: x.builder.select(x.unordered(x), x, x.builder.maximum(x, y)),
    "min": lambda x, y: x.builder.select(x.unordered(x), x, x.builder.minimum(x, y)),
    "floor": lambda x: x.builder.intrinsic("floor", x),
    "ceil": lambda x: x.builder.intrinsic("ceil", x),
    "sqrt": lambda x: x.builder.intrinsic("sqrt", x),
    "exp": exp,
    "log": log,
    "pow": power,
    "tanh": tanh,
    "erf": erf,
    "if_less": lambda x, y, then, otherwise: x.builder.select(x < y, then, otherwise),
}
