#include "support/floats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tilefuse {
namespace {

using Specials = FloatFormat::Specials;

constexpr int kDoubleFraction = 52;
constexpr uint64_t kOne = 1;

uint64_t encode_nan(const FloatFormat& format, uint64_t sign, double value) {
  if (format.specials == Specials::NegativeZeroIsNan) return format.sign();
  if (format.specials == Specials::AllOnesIsNan) return sign | (format.sign() - 1);
  const uint64_t payload =
      (std::bit_cast<uint64_t>(value) >> (kDoubleFraction - format.fraction_bits)) &
      format.fraction_mask();
  const uint64_t quiet = kOne << (format.fraction_bits - 1);
  return sign | format.exponent_mask() | (payload != 0 ? payload : quiet);
}

}  // namespace

uint64_t FloatFormat::largest() const {
  if (specials == Specials::Ieee) return exponent_mask() - 1;
  return sign() - (specials == Specials::AllOnesIsNan ? 2 : 1);
}

double FloatFormat::decode(uint64_t bits) const {
  const bool negative = (bits & sign()) != 0;
  const uint64_t magnitude = bits & (sign() - 1);
  const uint64_t fraction = bits & fraction_mask();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  double value = 0;
  if (specials == Specials::NegativeZeroIsNan && negative && magnitude == 0) return kNan;
  if (magnitude <= largest()) {
    const int exponent = static_cast<int>(magnitude >> fraction_bits);
    const uint64_t digits = exponent == 0 ? fraction : fraction | (kOne << fraction_bits);
    value = std::ldexp(static_cast<double>(digits), std::max(exponent, 1) - bias - fraction_bits);
  } else if (specials == Specials::Ieee) {
    const auto infinity = std::bit_cast<uint64_t>(std::numeric_limits<double>::infinity());
    value = std::bit_cast<double>(infinity | fraction << (kDoubleFraction - fraction_bits));
  } else {
    value = kNan;
  }
  return std::copysign(value, negative ? -1.0 : 1.0);
}

uint64_t FloatFormat::encode(double value, bool toward_zero) const {
  const uint64_t sign_bit = std::signbit(value) ? sign() : 0;
  if (std::isnan(value)) return encode_nan(*this, sign_bit, value);
  const uint64_t infinity =
      specials == Specials::Ieee ? sign_bit | exponent_mask() : encode_nan(*this, sign_bit, value);
  if (std::isinf(value)) return infinity;

  // Counted in units of the last place, a carry out of the fraction lands in the exponent.
  const int lowest = 1 - bias;
  const int exponent = value == 0 ? lowest : std::max(std::ilogb(value), lowest);
  const double units = std::ldexp(std::abs(value), fraction_bits - exponent);
  const double whole = toward_zero ? std::trunc(units) : std::nearbyint(units);
  const uint64_t magnitude =
      (static_cast<uint64_t>(exponent - lowest) << fraction_bits) + static_cast<uint64_t>(whole);
  if (magnitude > largest()) {
    return toward_zero ? sign_bit | largest() : infinity;
  }
  if (magnitude == 0 && specials == Specials::NegativeZeroIsNan) return 0;
  return sign_bit | magnitude;
}

}  // namespace tilefuse
