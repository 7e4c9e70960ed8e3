// Conversions to and from 8-bit floats. They work on bits, since a GPU's own instructions treat
// overflow otherwise than eager does, and older GPUs have none.

#include <cmath>

#include "graph/lowerings/lowerings.h"
#include "support/floats.h"

namespace tilefuse::graph {
namespace {

constexpr int kSignShift = 24;  // From an 8-bit float's sign to a float32's.

FloatFormat format_of(DType dtype) { return dtype == DType::F8E4M3 ? kF8E4M3 : kF8E5M2; }
bool has_infinity(const FloatFormat& format) {
  return format.specials == FloatFormat::Specials::Ieee;
}

Val bitcast(const Val& x, DType dtype) { return x.builder->map(ScalarOp::Bitcast, {x}, dtype); }
Val shift_left(const Val& x, int bits) { return apply(ScalarOp::ShiftLeft, {x, bits}); }
Val shift_right(const Val& x, int bits) { return apply(ScalarOp::ShiftRight, {x, bits}); }
Val power_of_two(const Val& exponent) {
  return bitcast(shift_left(exponent + kF32.bias, kF32.fraction_bits), DType::F32);
}

Val decode(const Val& x) {
  const FloatFormat format = format_of(x.dtype());
  const Val bits = cast(bitcast(x, DType::U8), DType::I32);
  const Val magnitude = bits & (format.sign() - 1);
  const Val exponent = maximum(shift_right(magnitude, format.fraction_bits), 1);
  const Val units = magnitude - shift_left(exponent - 1, format.fraction_bits);
  Val value = cast(units, DType::F32) * power_of_two(exponent - format.bias - format.fraction_bits);
  value = where(magnitude > format.largest(), NAN, value);
  if (has_infinity(format)) value = where(eq(magnitude, format.exponent_mask()), HUGE_VAL, value);
  return bitcast(bitcast(value, DType::I32) | shift_left(bits & format.sign(), kSignShift),
                 DType::F32);
}

Val encode(const Val& x, DType dtype, bool saturates) {
  const FloatFormat format = format_of(dtype);
  const double too_large = 2 * format.decode(format.largest());
  const Val size = where(abs(x) < too_large, abs(x), too_large);
  const int lowest = 1 - format.bias;
  const Val exponent =
      maximum(shift_right(bitcast(size, DType::I32), kF32.fraction_bits) - kF32.bias, lowest);
  // Counted in units of the last place, a carry out of the fraction lands in the exponent.
  const Val units = apply(ScalarOp::Round, {size * power_of_two(format.fraction_bits - exponent)});
  const Val rounded = shift_left(exponent - lowest, format.fraction_bits) + cast(units, DType::I32);
  const uint64_t most = format.largest() + (saturates && !has_infinity(format) ? 0 : 1);
  const Val magnitude = where(is_nan(x), format.sign() - 1, minimum(rounded, most));
  const Val sign = shift_right(bitcast(x, DType::I32), kSignShift) & format.sign();
  return bitcast(cast(magnitude | sign, DType::U8), dtype);
}

}  // namespace

Val convert(const Call& c, const Val& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const Val wide = is_fp8(x.dtype()) ? decode(x) : x;
  return is_fp8(dtype) ? encode(cast(wide, DType::F32), dtype, c["saturates"].is(1)) : wide;
}

}  // namespace tilefuse::graph
