#include "cpu/code.h"

namespace tilefuse::cpu {
namespace {

using tile::FloatPredicate;
using tile::IntPredicate;

Val binary(Binary op, Val a, Operand b) { return a.code().binary(op, a, b.like(a)); }

Val compare(IntPredicate for_ints, FloatPredicate for_floats, Val a, Operand b) {
  return a.type().is_float() ? a.code().compare(for_floats, a, b.like(a))
                             : a.code().compare(for_ints, a, b.like(a));
}

}  // namespace

Val Operand::like(Val other) const {
  if (value_) return value_;
  const Ty type = other.type().element();
  return type.is_float() ? other.code().real(type, real_) : other.code().integer(type, integer_);
}

Val operator+(Val a, Operand b) { return binary(Binary::Add, a, b); }
Val operator-(Val a, Operand b) { return binary(Binary::Sub, a, b); }
Val operator*(Val a, Operand b) { return binary(Binary::Mul, a, b); }
Val operator/(Val a, Operand b) { return binary(Binary::Div, a, b); }
Val operator%(Val a, Operand b) { return binary(Binary::Rem, a, b); }
Val operator&(Val a, Operand b) { return binary(Binary::And, a, b); }
Val operator|(Val a, Operand b) { return binary(Binary::Or, a, b); }
Val operator^(Val a, Operand b) { return binary(Binary::Xor, a, b); }
Val operator<<(Val a, Operand b) { return binary(Binary::Shl, a, b); }
Val operator>>(Val a, Operand b) { return binary(Binary::AShr, a, b); }
Val shift_right_unsigned(Val a, Operand b) { return binary(Binary::LShr, a, b); }
Val operator-(Val a) { return a.code().negate(a); }
Val operator~(Val a) { return a ^ -1; }

Val operator<(Val a, Operand b) { return compare(IntPredicate::Slt, FloatPredicate::Olt, a, b); }
Val operator<=(Val a, Operand b) { return compare(IntPredicate::Sle, FloatPredicate::Ole, a, b); }
Val operator>(Val a, Operand b) { return compare(IntPredicate::Sgt, FloatPredicate::Ogt, a, b); }
Val operator>=(Val a, Operand b) { return compare(IntPredicate::Sge, FloatPredicate::Oge, a, b); }
Val equal(Val a, Operand b) { return compare(IntPredicate::Eq, FloatPredicate::Oeq, a, b); }
Val differ(Val a, Operand b) { return compare(IntPredicate::Ne, FloatPredicate::Une, a, b); }
Val below_unsigned(Val a, Operand b) { return a.code().compare(IntPredicate::Ult, a, b.like(a)); }
Val is_nan(Val a) { return a.code().compare(FloatPredicate::Uno, a, a); }

Val abs(Val a) { return a.code().intrinsic(Intrinsic::Abs, {a}); }

// For floats, this order of operands is exactly what one x86 instruction does.
Val min(Val a, Operand b) {
  const Val limit = b.like(a);
  return a.type().is_float() ? select(limit < a, limit, a)
                             : a.code().intrinsic(Intrinsic::SMin, {a, limit});
}

Val max(Val a, Operand b) {
  const Val limit = b.like(a);
  return a.type().is_float() ? select(limit > a, limit, a)
                             : a.code().intrinsic(Intrinsic::SMax, {a, limit});
}

Val select(Val condition, Val a, Operand b) { return a.code().select(condition, a, b.like(a)); }

Val mul_add(Val a, Operand b, Operand c) {
  if (!a.type().is_float()) return a * b + c;
  return a.code().intrinsic(Intrinsic::MulAdd, {a, b.like(a), c.like(a)});
}

Val convert(Val value, Ty element, Sign sign) { return value.code().convert(value, element, sign); }
Val bitcast(Val value, Ty element) { return value.code().bitcast(value, element); }

}  // namespace tilefuse::cpu
