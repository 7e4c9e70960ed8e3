#pragma once

#include <cstdint>

/// The bits of the float types narrower than a double, which holds any of their values exactly.
namespace tilefuse {

struct FloatFormat {
  /// Which bit patterns are not numbers.
  enum class Specials : uint8_t { Ieee, AllOnesIsNan, NegativeZeroIsNan };

  int exponent_bits;
  int fraction_bits;
  int bias;
  Specials specials = Specials::Ieee;

  double decode(uint64_t bits) const;
  /// Rounds to nearest with ties to even, and past the type's range to infinity, or to NaN in a
  /// type that has no infinity. A NaN keeps the leading bits of its payload.
  uint64_t encode(double value, bool toward_zero = false) const;

  uint64_t sign() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
  uint64_t fraction_mask() const { return (uint64_t{1} << fraction_bits) - 1; }
  uint64_t exponent_mask() const { return sign() - 1 - fraction_mask(); }
  /// The bits of the largest finite value.
  uint64_t largest() const;
};

inline constexpr FloatFormat kF8E4M3{4, 3, 7, FloatFormat::Specials::AllOnesIsNan};
inline constexpr FloatFormat kF8E5M2{5, 2, 15};
inline constexpr FloatFormat kF8E4M3Fnuz{4, 3, 8, FloatFormat::Specials::NegativeZeroIsNan};
inline constexpr FloatFormat kF8E5M2Fnuz{5, 2, 16, FloatFormat::Specials::NegativeZeroIsNan};
inline constexpr FloatFormat kF16{5, 10, 15};
inline constexpr FloatFormat kBF16{8, 7, 127};
inline constexpr FloatFormat kF32{8, 23, 127};

}  // namespace tilefuse
