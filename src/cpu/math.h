#pragma once

#include "cpu/code.h"

/// Vector code for F32s and F64s. docs/cpu-backend.md gives its bounds, and what calls C functions.
namespace tilefuse::cpu::math {

Val exp(Val x);
Val exp2(Val x);
Val expm1(Val x);
Val log(Val x);
Val log1p(Val x);
Val log2(Val x);
Val log10(Val x);
Val pow(Val x, Val y);
Val sin(Val x);
Val cos(Val x);
Val tan(Val x);
Val asin(Val x);
Val acos(Val x);
Val atan(Val x);
Val atan2(Val y, Val x);
Val hypot(Val x, Val y);
Val sinh(Val x);
Val cosh(Val x);
Val tanh(Val x);
Val asinh(Val x);
Val acosh(Val x);
Val atanh(Val x);
Val erf(Val x);
Val erfc(Val x);
Val erfinv(Val x);
Val rsqrt(Val x);
Val fmod(Val x, Val y);

}  // namespace tilefuse::cpu::math
