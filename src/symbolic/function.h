#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tilefuse::sym {

/// The functions that size expressions are made of. Every value is 64 bits wide: an integer, a
/// truth value (0 or 1), or the bits of a double where the name says Real.
enum class Fn : uint8_t {
  Add,
  Mul,
  FloorDiv,  ///< Python's `//`.
  Mod,       ///< Python's `%`.
  Min,
  Max,
  NonNegative,  ///< a >= 0
  IsZero,       ///< a == 0
  Pow,
  BitAnd,
  BitOr,
  BitXor,
  ToReal,
  RealFloor,  ///< These four give integers.
  RealCeil,
  RealTrunc,
  RealRound,
  RealAdd,
  RealMul,
  RealDiv,
  RealPow,
  RealSqrt,
  RealLog2,
  RealMin,
  RealMax,
  RealLess,  ///< These two give truth values.
  RealEqual,
  RealMod,  ///< Python's `%`.
};

/// Never traps: overflow wraps and an integer division by zero gives 0, so an expression can be
/// evaluated before all of its symbols are known. A function of one argument ignores `b`.
int64_t evaluate(Fn fn, int64_t a, int64_t b);

int arity(Fn fn);
std::string_view name_of(Fn fn);
std::optional<Fn> function_named(std::string_view name);

inline int64_t real_bits(double value) { return std::bit_cast<int64_t>(value); }
inline double real_value(int64_t bits) { return std::bit_cast<double>(bits); }

}  // namespace tilefuse::sym
