#include "cpu/math.h"

#include "cpu/memory.h"

namespace tilefuse::cpu {

Val call_libm(const std::string& name, const Vals& operands) {
  const Ty type = operands[0].type().element();
  return map_lanes(operands, type, [&](const Vals& args) {
    return args[0].code().call(type == kF32 ? name + 'f' : name, type, args);
  });
}

namespace math {

Val exp(Val x) { return call_libm("exp", {x}); }
Val exp2(Val x) { return call_libm("exp2", {x}); }
Val log(Val x) { return call_libm("log", {x}); }
Val log2(Val x) { return call_libm("log2", {x}); }
Val sin(Val x) { return call_libm("sin", {x}); }
Val cos(Val x) { return call_libm("cos", {x}); }
Val tanh(Val x) { return call_libm("tanh", {x}); }
Val erf(Val x) { return call_libm("erf", {x}); }
Val rsqrt(Val x) { return x.code().real(x.type(), 1) / x.code().intrinsic(Intrinsic::Sqrt, {x}); }

}  // namespace math
}  // namespace tilefuse::cpu
