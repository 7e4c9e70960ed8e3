#include "tile/floats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace tilefuse::tile {
namespace {

/// Which bit patterns are not numbers.
enum class Specials : uint8_t {
  Ieee,
  AllOnesIsNan,
  NegativeZeroIsNan,
};

constexpr int kDoubleFraction = 52;
constexpr uint64_t kOne = 1;

struct Format {
  int exponent_bits;
  int fraction_bits;
  int bias;
  Specials specials;

  uint64_t sign() const { return kOne << (exponent_bits + fraction_bits); }
  uint64_t fraction_mask() const { return (kOne << fraction_bits) - 1; }
  uint64_t exponent_mask() const { return sign() - 1 - fraction_mask(); }

  uint64_t largest() const {
    if (specials == Specials::Ieee) return exponent_mask() - 1;
    return sign() - (specials == Specials::AllOnesIsNan ? 2 : 1);
  }
};

Format format_of(Scalar scalar) {
  switch (scalar) {
    case Scalar::F8E4M3: return {4, 3, 7, Specials::AllOnesIsNan};
    case Scalar::F8E5M2: return {5, 2, 15, Specials::Ieee};
    case Scalar::F8E4M3FNUZ: return {4, 3, 8, Specials::NegativeZeroIsNan};
    case Scalar::F8E5M2FNUZ: return {5, 2, 16, Specials::NegativeZeroIsNan};
    case Scalar::F16: return {5, 10, 15, Specials::Ieee};
    case Scalar::BF16: return {8, 7, 127, Specials::Ieee};
    case Scalar::F32: return {8, 23, 127, Specials::Ieee};
    default: TF_FAIL(name_of(scalar), " is not a narrow float type");
  }
}

uint64_t encode_nan(const Format& format, uint64_t sign, double value) {
  if (format.specials == Specials::NegativeZeroIsNan) return format.sign();
  if (format.specials == Specials::AllOnesIsNan) return sign | (format.sign() - 1);
  const uint64_t payload =
      (std::bit_cast<uint64_t>(value) >> (kDoubleFraction - format.fraction_bits)) &
      format.fraction_mask();
  const uint64_t quiet = kOne << (format.fraction_bits - 1);
  return sign | format.exponent_mask() | (payload != 0 ? payload : quiet);
}

}  // namespace

double decode_float(Scalar scalar, uint64_t bits) {
  if (scalar == Scalar::F64) return std::bit_cast<double>(bits);
  const Format format = format_of(scalar);
  const bool negative = (bits & format.sign()) != 0;
  const uint64_t magnitude = bits & (format.sign() - 1);
  const uint64_t fraction = bits & format.fraction_mask();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  double value = 0;
  if (format.specials == Specials::NegativeZeroIsNan && negative && magnitude == 0) return kNan;
  if (magnitude <= format.largest()) {
    const int exponent = static_cast<int>(magnitude >> format.fraction_bits);
    const uint64_t digits = exponent == 0 ? fraction : fraction | (kOne << format.fraction_bits);
    value = std::ldexp(static_cast<double>(digits),
                       std::max(exponent, 1) - format.bias - format.fraction_bits);
  } else if (format.specials == Specials::Ieee) {
    const auto infinity = std::bit_cast<uint64_t>(std::numeric_limits<double>::infinity());
    value = std::bit_cast<double>(infinity | fraction << (kDoubleFraction - format.fraction_bits));
  } else {
    value = kNan;
  }
  return std::copysign(value, negative ? -1.0 : 1.0);
}

uint64_t encode_float(Scalar scalar, double value, Rounding rounding) {
  if (scalar == Scalar::F64) return std::bit_cast<uint64_t>(value);
  const Format format = format_of(scalar);
  const uint64_t sign = std::signbit(value) ? format.sign() : 0;
  if (std::isnan(value)) return encode_nan(format, sign, value);
  const uint64_t infinity = format.specials == Specials::Ieee ? sign | format.exponent_mask()
                                                              : encode_nan(format, sign, value);
  if (std::isinf(value)) return infinity;

  // Counted in units of the last place, a carry out of the fraction lands in the exponent.
  const int lowest = 1 - format.bias;
  const int exponent = value == 0 ? lowest : std::max(std::ilogb(value), lowest);
  const double units = std::ldexp(std::abs(value), format.fraction_bits - exponent);
  const double whole = rounding == Rounding::TowardZero ? std::trunc(units) : std::nearbyint(units);
  const uint64_t magnitude = (static_cast<uint64_t>(exponent - lowest) << format.fraction_bits) +
                             static_cast<uint64_t>(whole);
  if (magnitude > format.largest()) {
    return rounding == Rounding::TowardZero ? sign | format.largest() : infinity;
  }
  if (magnitude == 0 && format.specials == Specials::NegativeZeroIsNan) return 0;
  return sign | magnitude;
}

double largest_float(Scalar scalar) {
  if (scalar == Scalar::F64) return std::numeric_limits<double>::max();
  return decode_float(scalar, format_of(scalar).largest());
}

}  // namespace tilefuse::tile
