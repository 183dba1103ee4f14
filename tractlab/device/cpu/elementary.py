"""exp and log on vectors of float32 or float64, special values included.

`terms` is the length of the series. The defaults are good to a few float32 roundings.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tractlab.device.cpu.values import Value

LN2 = math.log(2)
_LN2_HIGH = round(LN2 * 2**12) / 2**12
"""Short enough that its product with any exponent is exact."""


def exp(x: Value, terms: int = 8) -> Value:
    b, (limits, _) = x.builder, _format(x)
    low, high = math.floor((limits.minexp - limits.nmant - 1) * LN2), math.ceil(limits.maxexp * LN2)
    x = b.minimum(float(high), b.maximum(float(low), x))
    twos = b.intrinsic("rint", x * (1 / LN2))
    return scaled_exp(b.fma(twos, _LN2_HIGH - LN2, b.fma(twos, -_LN2_HIGH, x)), twos, terms)


def scaled_exp(rest: Value, twos: Value, terms: int = 8) -> Value:
    """`exp(rest) * 2**twos`, for a `rest` within ln(2)/2 of zero. Two factors reach infinity and the subnormals."""
    limits, integer = _format(rest)
    result = horner(rest, [1 / math.factorial(power) for power in range(terms)])
    if rest.builder.target.masks and rest.lanes * rest.type.bits == 512:
        name = f"llvm.x86.avx512.mask.scalef.{'ps' if rest.type.bits == 32 else 'pd'}.512"
        return rest.builder.call(name, rest.type, result, twos, result, f"i{rest.lanes} -1", "i32 4")
    # Adding this leaves a whole number in the low bits and, unlike a conversion, is defined for NaN.
    shifter = 1.5 * 2**limits.nmant
    whole = (twos + shifter).view(integer) - _bits(shifter, rest)
    half = whole >> 1
    for part in (half, whole - half):
        result = result * (part + (limits.maxexp - 1) << limits.nmant).view(limits.dtype)
    return result


def log(x: Value, terms: int = 5, dtype: DTypeLike | None = None) -> Value:
    """The natural logarithm, worked out in `dtype` if that is given."""
    b, (limits, integer) = x.builder, _format(x)
    dtype, boost = dtype or limits.dtype, limits.nmant + 1
    subnormal = x < float(limits.smallest_normal)
    bits = b.select(subnormal, x * 2.0**boost, x).view(integer)
    twos = bits - _bits(0.5**0.5, x) >> limits.nmant
    near_one = (bits - (twos << limits.nmant)).view(limits.dtype).to(dtype)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    series = horner(ratio * ratio, [2 / odd for odd in range(1, 2 * terms, 2)])
    result = b.fma(b.select(subnormal, twos - boost, twos).to(np.int32).to(dtype), LN2, ratio * series)
    result = b.select(x < math.inf, result, x.to(dtype))
    return b.select(x < 0.0, math.nan, b.select(x.equals(0.0), -math.inf, result))


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial with these coefficients, lowest power first."""
    total = x.builder.constant(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = x.builder.fma(total, x, coefficient)
    return total


def _format(x: Value) -> tuple[Any, str]:
    """The limits of a float's type, and the integer type of its size."""
    return np.finfo(f"f{x.type.bits // 8}"), f"i{x.type.bits // 8}"


def _bits(number: float, like: Value) -> int:
    limits, integer = _format(like)
    return int(np.array(number, limits.dtype).view(integer))
