"""float16 in memory, as 16-bit integers, to and from the floats that are worked on."""

import numpy as np

from tractlab.device.cpu.values import Value


def widen(bits: Value) -> Value:
    if bits.builder.target.half:
        return bits.view(np.float16).to(np.float32)
    # Without the instruction, LLVM would call a run-time library that the process may not have.
    wide = bits.to(np.uint32)
    magnitude = (wide & 0x7FFF) << 13
    finite = (magnitude.view(np.float32) * 2.0**112).view(np.uint32)
    unsigned = bits.builder.select(magnitude >= 0x7C00 << 13, magnitude | 0x7F800000, finite)
    widened: Value = (unsigned | (wide & 0x8000) << 16).view(np.float32)
    return widened


def narrow(value: Value) -> Value:
    """Round to the nearest float16, once."""
    b = value.builder
    value = _rounded_to_odd(value) if value.type.bits == 64 else value
    if b.target.half:
        return value.to(np.float16).view(np.uint16)
    magnitude = abs(value).view(np.uint32)
    subnormal = (abs(value) + 0.5).view(np.uint32) - 0x3F000000
    normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    bits = b.select(magnitude < 113 << 23, subnormal, b.minimum(normal, 0x7C00))
    bits = b.select(value.unordered(value), 0x7E00, bits)
    narrowed: Value = (bits | value.view(np.uint32) >> 16 & 0x8000).to(np.uint16)
    return narrowed


def _rounded_to_odd(value: Value) -> Value:
    """The float32 that rounds to the same float16 as this float64 does."""
    near = value.to(np.float32)
    back = near.to(np.float64)
    toward_zero = near.view(np.uint32) - (abs(back) > abs(value)).to(np.uint32)
    odd: Value = (toward_zero | back.differs(value).to(np.uint32)).view(np.float32)
    return odd
