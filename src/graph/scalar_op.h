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
  Philox,  ///< Philox2x32-10 of int64s: a counter, and a key in the low half of the second.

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
  Pow,  ///< For integers, the exponent's sign bit is ignored.
  Hypot,
  LogAddExp,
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
  Erfcx,
  Erfinv,
  NormalQuantile,
  BesselI0,
  BesselI1,
  BesselJ0,
  BesselJ1,
  BesselY0,
  BesselY1,
  Lgamma,
};

struct ScalarOpInfo {
  std::string_view name;  ///< For a function of CUDA's math library, its name there.
  int arity;
  int cost;  ///< In additions. Fusion weighs it against recomputing a value.
  bool gives_bool = false;
};

const ScalarOpInfo& info(ScalarOp op);

}  // namespace tilefuse::graph
