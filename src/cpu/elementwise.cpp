#include "cpu/elementwise.h"

#include <bit>
#include <limits>

#include "cpu/floats.h"
#include "cpu/libdevice.h"
#include "cpu/math.h"
#include "support/error.h"
#include "tile/attributes.h"

namespace tilefuse::cpu {

using tile::OpKind;
using tile::Scalar;

namespace {

/// Processors divide no vectors of integers, but a double holds the quotient of two I32s exactly
/// enough to truncate.
Val narrow_quotient(Val a, Val b, Sign sign) {
  const bool through_floats = (a.is_vector() || b.is_vector()) && !b.is_constant() &&
                              a.type().bits <= 32 && a.type().bits > 1;
  if (!through_floats) {
    return a.code().binary(sign == Sign::Signed ? Binary::Div : Binary::UDiv, a, b);
  }
  const Ty wide = a.type().bits == 32 ? kF64 : kF32;
  const Val ratio = convert(a, wide, sign) / convert(b, wide, sign);
  return convert(convert(ratio, kI32, a.type().bits == 32 ? sign : Sign::Signed), a.type());
}

/// Most I64s are indices, which fit in an I32. `b` is neither 0 nor -1.
Val quotient(Val a, Val b, Sign sign) {
  const auto plain = [&] { return narrow_quotient(a, b, sign); };
  const bool shifts = std::has_single_bit(static_cast<uint64_t>(b.known().value_or(0)));
  if (a.type().bits != 64 || !a.is_vector() || shifts) return plain();
  const auto fits = [&](Val x) { return equal(convert(convert(x, kI32), kI64, sign), x); };
  const auto narrowed = [&] {
    return convert(narrow_quotient(convert(a, kI32), convert(b, kI32), sign), kI64, sign);
  };
  return a.code().choose(a.code().all(fits(a) & fits(b)), narrowed, plain, Odds::Likely);
}

/// Nothing traps: a quotient by 0 is 0, and one by -1 wraps.
Val divide(Val a, Val b, Sign sign, bool wants_remainder) {
  Code& code = a.code();
  Val result = a & b;
  if (a.type().bits > 1) {
    const Val special = sign == Sign::Signed ? equal(b, 0) | equal(b, -1) : equal(b, 0);
    const Val divisor = select(special, code.integer(b.type().element(), 1), b);
    result = select(special, -a & b, quotient(a, divisor, sign));
  }
  return wants_remainder ? a - result * b : result;
}

/// Shifting by the width or more shifts every bit out, as on a GPU.
Val shift(Binary op, Val a, Val amount) {
  Code& code = a.code();
  const int bits = a.type().bits;
  const Val most = code.integer(amount.type().element(), bits - 1);
  if (op == Binary::AShr) return a >> code.intrinsic(Intrinsic::UMin, {amount, most});
  const Val fits = code.compare(tile::IntPredicate::Ule, amount, most);
  return select(fits, code.binary(op, a, amount), 0);
}

/// NaN if either is, and -0 is below +0.
Val extremum(Val a, Val b, bool greatest) {
  Code& code = a.code();
  if (!code.target().is_x86() || a.is_constant() || b.is_constant()) {
    return code.intrinsic(greatest ? Intrinsic::Maximum : Intrinsic::Minimum, {a, b});
  }
  // LLVM's own expansion has three times the latency, which a reduction feels.
  const Ty bits = a.type().as_int();
  const Val left = bitcast(greatest ? max(a, b) : min(a, b), bits);
  const Val right = bitcast(greatest ? max(b, a) : min(b, a), bits);
  if (!greatest) return bitcast(left | right, a.type());
  const Val unordered = convert(code.compare(tile::FloatPredicate::Uno, a, b), bits);
  return bitcast((left & right) | unordered, a.type());
}

/// The high half of the unsigned product.
Val multiply_high(Val a, Val b) {
  const int bits = a.type().bits;
  const Ty wide{Ty::Kind::Int, 2 * bits};
  const Val product = convert(a, wide, Sign::Unsigned) * convert(b, wide, Sign::Unsigned);
  return convert(shift_right_unsigned(product, bits), a.type());
}

Val compute_integers(const tile::Op& op, const Vals& x) {
  Code& code = x[0].code();
  switch (op.kind) {
    case OpKind::AddI: return x[0] + x[1];
    case OpKind::SubI: return x[0] - x[1];
    case OpKind::MulI: return x[0] * x[1];
    case OpKind::DivSI: return divide(x[0], x[1], Sign::Signed, false);
    case OpKind::DivUI: return divide(x[0], x[1], Sign::Unsigned, false);
    case OpKind::RemSI: return divide(x[0], x[1], Sign::Signed, true);
    case OpKind::RemUI: return divide(x[0], x[1], Sign::Unsigned, true);
    case OpKind::AndI: return x[0] & x[1];
    case OpKind::OrI: return x[0] | x[1];
    case OpKind::XorI: return x[0] ^ x[1];
    case OpKind::ShlI: return shift(Binary::Shl, x[0], x[1]);
    case OpKind::ShrSI: return shift(Binary::AShr, x[0], x[1]);
    case OpKind::ShrUI: return shift(Binary::LShr, x[0], x[1]);
    case OpKind::MinSI: return min(x[0], x[1]);
    case OpKind::MinUI: return code.intrinsic(Intrinsic::UMin, x);
    case OpKind::MaxSI: return max(x[0], x[1]);
    case OpKind::MaxUI: return code.intrinsic(Intrinsic::UMax, x);
    case OpKind::AbsI: return abs(x[0]);
    case OpKind::MulHiUI: return multiply_high(x[0], x[1]);
    case OpKind::CmpI:
      return code.compare(static_cast<tile::IntPredicate>(op.attrs.integer("predicate")), x[0],
                          x[1]);
    default: TF_FAIL("no CPU code for ", info(op.kind).name);
  }
}

/// On F32s or F64s.
Val compute_floats(const tile::Op& op, const Vals& x, bool contract) {
  Code& code = x[0].code();
  switch (op.kind) {
    case OpKind::AddF: return code.binary(Binary::Add, x[0], x[1], contract);
    case OpKind::SubF: return code.binary(Binary::Sub, x[0], x[1], contract);
    case OpKind::MulF: return code.binary(Binary::Mul, x[0], x[1], contract);
    case OpKind::DivF:
    case OpKind::PreciseDivF: return x[0] / x[1];
    case OpKind::RemF: return math::fmod(x[0], x[1]);
    case OpKind::Fma: return code.intrinsic(Intrinsic::Fma, x);
    case OpKind::MinimumF: return extremum(x[0], x[1], false);
    case OpKind::MaximumF: return extremum(x[0], x[1], true);
    case OpKind::MinNumF: return code.intrinsic(Intrinsic::MinNum, x);
    case OpKind::MaxNumF: return code.intrinsic(Intrinsic::MaxNum, x);
    case OpKind::ClampF:
      if (op.attrs.integer("propagateNan") != 0) {
        return extremum(extremum(x[0], x[1], true), x[2], false);
      }
      return code.intrinsic(Intrinsic::MinNum,
                            {code.intrinsic(Intrinsic::MaxNum, {x[0], x[1]}), x[2]});
    case OpKind::Sqrt:
    case OpKind::PreciseSqrt: return code.intrinsic(Intrinsic::Sqrt, x);
    case OpKind::Floor: return code.intrinsic(Intrinsic::Floor, x);
    case OpKind::Ceil: return code.intrinsic(Intrinsic::Ceil, x);
    case OpKind::Exp: return math::exp(x[0]);
    case OpKind::Exp2: return math::exp2(x[0]);
    case OpKind::Log: return math::log(x[0]);
    case OpKind::Log2: return math::log2(x[0]);
    case OpKind::Sin: return math::sin(x[0]);
    case OpKind::Cos: return math::cos(x[0]);
    case OpKind::Rsqrt: return math::rsqrt(x[0]);
    case OpKind::Erf: return math::erf(x[0]);
    case OpKind::CmpF:
      return code.compare(static_cast<tile::FloatPredicate>(op.attrs.integer("predicate")), x[0],
                          x[1]);
    default: TF_FAIL("no CPU code for ", info(op.kind).name);
  }
}

Val convert_float(const tile::Op& op, Val value, Scalar to) {
  const bool toward_zero = op.attrs.has("rounding") && op.attrs.text("rounding") == "rtz";
  // GPUs saturate when they convert to 8 bits.
  const bool saturates = tile::bit_width(to) == 8;
  return narrow(value, to, toward_zero ? tile::Rounding::TowardZero : tile::Rounding::NearestEven,
                saturates ? Overflow::Saturate : Overflow::ToInfinity);
}

}  // namespace

Val compute(Context& context, const tile::Op& op, const Vals& operands) {
  Code& code = context.code;
  const tile::Type& type = context.type(op.results[0]);
  const Ty result = register_type(type);
  if (op.kind == OpKind::Poison) return code.zero(result);
  if (op.kind == OpKind::Constant) {
    return is_float(type.scalar) ? float_constant(code, type.scalar, op.attrs.real("value"))
                                 : code.integer(result, op.attrs.integer("value"));
  }
  if (op.kind == OpKind::Extern) return call_libdevice(context, op, operands);

  const Val x = operands[0];
  const Scalar from = context.type(op.operands[0]).scalar;
  const int64_t sign_bit = std::numeric_limits<int64_t>::min() >> (64 - result.bits);
  switch (op.kind) {
    case OpKind::Select: return select(x, operands[1], operands[2]);
    case OpKind::AddPtr:
      return code.offset(x, convert(operands[1], kI64) * element_bytes(type.pointee()));
    case OpKind::ExtSI:
    case OpKind::TruncI:
    case OpKind::IntToPtr:
    case OpKind::PtrToInt: return convert(x, result);
    case OpKind::ExtUI: return convert(x, result, Sign::Unsigned);
    case OpKind::Bitcast: return bitcast(x, result);
    case OpKind::ExtF:
    case OpKind::TruncF:
    case OpKind::FpToFp: return convert_float(op, widen(x, from), type.scalar);
    case OpKind::SIToFP: return int_to_float(x, type.scalar, Sign::Signed);
    case OpKind::UIToFP: return int_to_float(x, type.scalar, Sign::Unsigned);
    case OpKind::FPToSI: return float_to_int(widen(x, from), result, Sign::Signed);
    case OpKind::FPToUI: return float_to_int(widen(x, from), result, Sign::Unsigned);
    case OpKind::NegF: return result.is_float() ? -x : x ^ sign_bit;
    case OpKind::AbsF:
      if (result.is_float()) return abs(x);
      // In these formats the sign bit alone is the NaN.
      if (from == Scalar::F8E4M3FNUZ || from == Scalar::F8E5M2FNUZ) {
        return select(equal(x, sign_bit), x, x & ~sign_bit);
      }
      return x & ~sign_bit;
    default: break;
  }
  if (!is_float(from)) return compute_integers(op, operands);

  Vals wide;
  for (const Val operand : operands) wide.push_back(widen(operand, from));
  const Val value =
      compute_floats(op, wide, context.options.contract && !op.attrs.has(tile::kRounded));
  return op.kind == OpKind::CmpF ? value : narrow(value, from);
}

}  // namespace tilefuse::cpu
