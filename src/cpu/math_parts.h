#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>

#include "cpu/code.h"

/// What the functions of math.h are built from. Each of their polynomials is a fit on the range and
/// for the error that its comment gives: a minimax one with its coefficients rounded one at a time
/// from the lowest, or for doubles, erfc and erfinv an interpolation at Chebyshev's points.
namespace tilefuse::cpu::math {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The layout of a float's or a double's bits.
struct Format {
  int mantissa_bits;
  int bias;

  /// Adding this rounds a small number to an integer, which then sits in the low bits of the sum.
  double rounder() const { return static_cast<double>(int64_t{3} << (mantissa_bits - 1)); }
  int64_t exponent_mask() const { return int64_t{2 * bias + 1} << mantissa_bits; }
};

inline bool is_single(Val x) { return x.type().bits == 32; }
inline Format format_of(Val x) { return is_single(x) ? Format{23, 127} : Format{52, 1023}; }
inline Val bits_of(Val x) { return bitcast(x, is_single(x) ? kI32 : kI64); }
inline Val from_bits(Val bits) { return bitcast(bits, is_single(bits) ? kF32 : kF64); }

Val constant(Val like, double value);
Val with_sign_of(Val magnitude, Val x);
Val square_root(Val x);

/// The constant term comes first.
using Coefficients = std::initializer_list<double>;
Val polynomial(Val x, Coefficients coefficients);
Val polynomial(Val x, Coefficients for_floats, Coefficients for_doubles);

/// Calls a function of the runtime once per lane. `name` is that of the one on doubles.
Val call_per_lane(const std::string& name, const Vals& operands);

/// `usual`, but the named function's result in the lanes that are `special`.
Val unless_special(Val usual, Val special, const char* name, const Vals& operands);

}  // namespace tilefuse::cpu::math
