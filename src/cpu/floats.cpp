#include "cpu/floats.h"

#include <bit>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace tilefuse::cpu {

using tile::Rounding;
using tile::Scalar;

namespace {

constexpr int kMantissaBits = 23;
constexpr int kBias = 127;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A narrow format, read off the reference encoder.
struct Format {
  int bits;
  int mantissa;
  int bias;
  int64_t largest;
  int64_t overflow;  ///< Infinity, or else a NaN.
  int64_t nan;

  explicit Format(Scalar scalar)
      : bits(tile::bit_width(scalar)),
        mantissa(std::countr_zero(tile::encode_float(scalar, 2) - tile::encode_float(scalar, 1))),
        bias(static_cast<int>(tile::encode_float(scalar, 1) >> mantissa)),
        largest(tile::encode_float(scalar, tile::largest_float(scalar))),
        overflow(tile::encode_float(scalar, kInfinity)),
        nan(tile::encode_float(scalar, kNan)) {}

  int64_t sign() const { return int64_t{1} << (bits - 1); }
  bool has_negative_zero() const { return nan != sign(); }
  int shift() const { return kMantissaBits - mantissa; }
  int64_t rebias() const { return int64_t{kBias - bias} << kMantissaBits; }
  double smallest() const { return std::ldexp(1.0, 1 - bias - mantissa); }
};

bool converts_halves(const Target& target) { return !target.is_x86() || target.has("f16c"); }

Val widen_bits(Val value, const Format& format) {
  Code& code = value.code();
  const Val bits = convert(value, kI32, Sign::Unsigned);
  const Val magnitude = bits & (format.sign() - 1);
  Val result =
      select(magnitude < (1 << format.mantissa), convert(magnitude, kF32) * format.smallest(),
             bitcast((magnitude << format.shift()) + format.rebias(), kF32));
  const Val is_nan =
      format.has_negative_zero() ? magnitude > format.largest : equal(bits, format.nan);
  result = select(is_nan, code.real(kF32, kNan), result);
  if (format.overflow != format.nan) {
    result = select(equal(magnitude, format.overflow), code.real(kF32, kInfinity), result);
  }
  return bitcast(bitcast(result, kI32) | ((bits & format.sign()) << (32 - format.bits)), kF32);
}

/// Drops the low `shift` bits, rounding to the nearest, and to even in a tie.
Val shift_rounding(Val bits, int shift) {
  const Val odd = shift_right_unsigned(bits, shift) & 1;
  return shift_right_unsigned(bits + odd + ((1 << (shift - 1)) - 1), shift);
}

Val narrow_bits(Val value, const Format& format, Rounding rounding, Overflow overflow) {
  Code& code = value.code();
  const auto constant = [&](int64_t bits) { return code.integer(kI32, bits); };
  const Val magnitude = abs(value);
  const Val rebased = bitcast(magnitude, kI32) - format.rebias();
  const Val units = magnitude * (1 / format.smallest());
  const bool nearest = rounding == Rounding::NearestEven;
  // Adding 2^23 leaves the nearest integer in the low bits.
  const Val subnormal = nearest ? bitcast(units + 0x1p23, kI32) & 0xffff : convert(units, kI32);
  const Val normal = nearest ? shift_rounding(rebased, format.shift()) : rebased >> format.shift();
  Val bits = select(rebased < (1 << kMantissaBits), subnormal, normal);

  if (overflow == Overflow::Saturate) {
    bits = min(bits, format.largest);
  } else if (nearest) {
    bits = select(bits > format.largest, constant(format.overflow), bits);
  } else {
    bits =
        select(equal(magnitude, kInfinity), constant(format.overflow), min(bits, format.largest));
  }
  bits = select(is_nan(value), constant(format.nan), bits);
  Val sign = shift_right_unsigned(bitcast(value, kI32), 32 - format.bits) & format.sign();
  if (!format.has_negative_zero()) sign = select(differ(bits, 0), sign, 0);
  return convert(bits | sign, {Ty::Kind::Int, format.bits});
}

Val truncate_toward_zero(Val wide) {
  const Val nearest = convert(wide, kF32);
  const Val too_far = abs(convert(nearest, kF64)) > abs(wide);
  return bitcast(bitcast(nearest, kI32) + convert(too_far, kI32), kF32);
}

/// The sticky low bit lets a second rounding give what a single one would.
Val truncate_to_odd(Val wide) {
  const Val truncated = truncate_toward_zero(wide);
  const Val inexact = abs(convert(truncated, kF64)) < abs(wide);
  return bitcast(bitcast(truncated, kI32) | convert(inexact, kI32, Sign::Unsigned), kF32);
}

}  // namespace

Val float_constant(Code& code, Scalar scalar, double value) {
  if (scalar == Scalar::F32) return code.real(kF32, value);
  if (scalar == Scalar::F64) return code.real(kF64, value);
  return code.integer({Ty::Kind::Int, tile::bit_width(scalar)}, tile::encode_float(scalar, value));
}

Val widen(Val value, Scalar from) {
  if (from == Scalar::F32 || from == Scalar::F64) return value;
  if (from == Scalar::BF16) return bitcast(convert(value, kI32, Sign::Unsigned) << 16, kF32);
  if (from == Scalar::F16 && converts_halves(value.code().target())) {
    return convert(bitcast(value, kF16), kF32);
  }
  return widen_bits(value, Format(from));
}

Val narrow(Val value, Scalar to, Rounding rounding, Overflow overflow) {
  const bool nearest = rounding == Rounding::NearestEven;
  if (to == Scalar::F64) return convert(value, kF64);
  if (value.type().bits == 64) {
    if (to == Scalar::F32) return nearest ? convert(value, kF32) : truncate_toward_zero(value);
    value = truncate_to_odd(value);
  }
  if (to == Scalar::F32) return value;
  if (to == Scalar::BF16) {
    const Val bits = bitcast(value, kI32);
    const Val rounded = nearest ? shift_rounding(bits, 16) : shift_right_unsigned(bits, 16);
    return convert(select(is_nan(value), value.code().integer(kI32, 0x7fc0), rounded), kI16);
  }
  if (to == Scalar::F16 && nearest && converts_halves(value.code().target())) {
    return bitcast(convert(value, kF16), kI16);
  }
  return narrow_bits(value, Format(to), rounding, overflow);
}

Val int_to_float(Val value, Scalar to, Sign sign) {
  const bool single_suffices = to != Scalar::F64 && (to != Scalar::BF16 || value.type().bits <= 16);
  if (to == Scalar::BF16 && value.type().bits == 64) {
    // Low bits that a double might round are folded into one that it keeps.
    const Val large = ~below_unsigned(sign == Sign::Signed ? abs(value) : value, int64_t{1} << 53);
    value = select(large & differ(value & 0xfff, 0), (value & ~0xfff) | 0x800, value);
  }
  return narrow(convert(value, single_suffices ? kF32 : kF64, sign), to);
}

Val float_to_int(Val value, Ty to, Sign sign) {
  Code& code = value.code();
  const bool is_signed = sign == Sign::Signed;
  const double limit = std::ldexp(1.0, is_signed ? to.bits - 1 : to.bits);
  const double lowest = is_signed ? -limit : 0;
  const Val in_range = max(select(is_nan(value), code.zero(value.type()), value), lowest);
  if (to.bits < 32) return convert(convert(min(in_range, limit - 1), kI32), to);
  const int64_t highest = is_signed ? static_cast<int64_t>((uint64_t{1} << (to.bits - 1)) - 1) : -1;
  return select(value >= limit, code.integer(to, highest), convert(in_range, to, sign));
}

}  // namespace tilefuse::cpu
