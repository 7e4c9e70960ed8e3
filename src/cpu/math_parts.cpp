#include "cpu/math_parts.h"

#include "cpu/memory.h"

namespace tilefuse::cpu::math {

Val constant(Val like, double value) { return like.code().real(like.type().element(), value); }

Val with_sign_of(Val magnitude, Val x) {
  return x.code().intrinsic(Intrinsic::CopySign, {magnitude, x});
}

Val square_root(Val x) { return x.code().intrinsic(Intrinsic::Sqrt, {x}); }

Val polynomial(Val x, Coefficients coefficients) {
  Val sum = constant(x, *std::rbegin(coefficients));
  for (auto c = std::rbegin(coefficients) + 1; c != std::rend(coefficients); ++c) {
    sum = mul_add(sum, x, *c);
  }
  return sum;
}

Val polynomial(Val x, Coefficients for_floats, Coefficients for_doubles) {
  return polynomial(x, is_single(x) ? for_floats : for_doubles);
}

Val call_per_lane(const std::string& name, const Vals& operands) {
  const Ty type = operands[0].type().element();
  return map_lanes(operands, type, [&](const Vals& args) {
    return args[0].code().call(type == kF32 ? name + 'f' : name, type, args);
  });
}

Val unless_special(Val usual, Val special, const char* name, const Vals& operands) {
  Code& code = usual.code();
  return code.choose(
      code.any(special), [&] { return select(special, call_per_lane(name, operands), usual); },
      [&] { return usual; }, Odds::Unlikely);
}

}  // namespace tilefuse::cpu::math
