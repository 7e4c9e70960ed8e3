"""`tl.float8e4b15`, which TTIR holds as bytes and leaves each back end to convert.

It is a float16 with the exponent's top bit and all but three bits of the fraction left out.
"""

from typing import Any

import triton.language as tl

_LARGEST = 0x3F00  # 1.75 as a float16


def convert_fp8e4b15(value: Any, to: Any, rounding: Any, _semantic: Any) -> Any:
    """Converts to or from the type, with the results of Triton's NVIDIA back end."""
    ops = _semantic

    def apply(op: Any, bits: Any, operand: int) -> Any:
        return op(*ops.binary_op_type_checking_impl(bits, ops.scalar_constant(operand, tl.uint16)))

    if value.dtype.is_fp8e4b15():
        bits = ops.cast(ops.bitcast(value, tl.uint8), tl.uint16)
        magnitude = apply(ops.shl, apply(ops.and_, bits, 0x7F), 7)
        sign = apply(ops.shl, apply(ops.and_, bits, 0x80), 8)
        return ops.cast(ops.bitcast(ops.or_(sign, magnitude), tl.float16), to.scalar)

    if not value.dtype.is_fp16():
        value = ops.cast(ops.cast(value, tl.float32), tl.float16, "rtz")
    bits = ops.bitcast(value, tl.uint16)
    minimum = lambda a, b: ops.minimum(a, b, tl.PropagateNan.NONE)  # noqa: E731
    magnitude = apply(minimum, apply(ops.and_, bits, 0x7FFF), _LARGEST)
    rounded = apply(ops.lshr, apply(lambda a, b: ops.add(a, b, False), magnitude, 0x40), 7)
    sign = apply(ops.and_, apply(ops.lshr, bits, 8), 0x80)
    return ops.bitcast(ops.cast(ops.or_(sign, rounded), tl.uint8), tl.float8e4b15)
