#pragma once

#include <string>

#include "cpu/code.h"

namespace tilefuse::cpu {

/// Calls the C library once per lane. `name` is that of the function on doubles.
Val call_libm(const std::string& name, const Vals& operands);

/// Vector code for F32s, within the bounds of docs/cpu-backend.md. F64s go to the C library.
namespace math {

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
Val sinh(Val x);
Val cosh(Val x);
Val tanh(Val x);
Val erf(Val x);
Val rsqrt(Val x);
Val fmod(Val x, Val y);

}  // namespace math
}  // namespace tilefuse::cpu
