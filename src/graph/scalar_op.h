#pragma once

#include <cstdint>
#include <string_view>

namespace tilefuse::graph {

/// What a Map does to each element. Operands have one type, except for Where's condition, and
/// arithmetic is never done in a float narrower than 32 bits.
enum class ScalarOp : uint8_t {
  Cast,  ///< To the result's type, as C does. A Cast to the same type is a copy.
  Bitcast,
  Where,

  Add,
  Sub,
  Mul,
  Div,  ///< Integers round toward zero.
  Rem,  ///< Has the dividend's sign.
  Fma,
  Neg,
  Abs,
  Min,  ///< Min and Max give NaN if either operand is NaN.
  Max,
  Divisor,  ///< Its integer operand. On the CPU a zero raises, as it does in eager.

  And,
  Or,
  Xor,
  ShiftLeft,  ///< Shifts take counts below the width of the type.
  ShiftRight,

  Eq,
  Ne,
  Lt,
  Le,

  Floor,
  Ceil,
  Sqrt,

  Trunc,
  Round,  ///< To even.
  CopySign,
  NextAfter,
  Rsqrt,
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Pow,
  Hypot,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Atan2,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Erfc,
  Lgamma,
};

struct ScalarOpInfo {
  std::string_view name;  ///< For a function of C's math library, its name there.
  int arity;
  int cost;  ///< In additions. Fusion weighs it against recomputing a value.
  bool gives_bool = false;
};

const ScalarOpInfo& info(ScalarOp op);

}  // namespace tilefuse::graph
