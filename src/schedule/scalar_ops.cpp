#include "schedule/scalar_ops.h"

#include "support/error.h"

namespace tilefuse::schedule {
namespace {

using graph::ScalarOp;
using tile::FloatPredicate;
using tile::IntPredicate;
using tile::OpKind;
using tile::scalar_of;
using tile::Value;
using tile::Values;

Value log_add_exp(tile::Builder& b, DType dtype, const Values& x) {
  const auto of = [&](ScalarOp op, const Values& operands) {
    return emit_op(b, op, dtype, operands);
  };
  const Value high = of(ScalarOp::Max, x);
  // Equal infinities have no difference.
  const Value gap = b.select(of(ScalarOp::Eq, x), b.real(scalar_of(dtype), 0),
                             of(ScalarOp::Sub, {of(ScalarOp::Min, x), high}));
  return of(ScalarOp::Add, {high, of(ScalarOp::Log1p, {of(ScalarOp::Exp, {gap})})});
}

Value float_op(tile::Builder& b, ScalarOp op, DType dtype, const Values& x) {
  const bool single = dtype == DType::F32;
  switch (op) {
    case ScalarOp::Add: return b.apply(OpKind::AddF, x);
    case ScalarOp::Sub: return b.apply(OpKind::SubF, x);
    case ScalarOp::Mul: return b.apply(OpKind::MulF, x);
    // On a GPU the plain forms of these two are approximate in single precision.
    case ScalarOp::Div: return b.apply(single ? OpKind::PreciseDivF : OpKind::DivF, x);
    case ScalarOp::Sqrt: return b.apply(single ? OpKind::PreciseSqrt : OpKind::Sqrt, x);
    case ScalarOp::Fma: return b.apply(OpKind::Fma, x);
    // Not every Triton has a negation, and 0 - x is wrong for a zero.
    case ScalarOp::Neg: return b.apply(OpKind::MulF, {x[0], b.real(scalar_of(dtype), -1)});
    case ScalarOp::Abs: return b.apply(OpKind::AbsF, x);
    case ScalarOp::Min: return b.apply(OpKind::MinimumF, x);
    case ScalarOp::Max: return b.apply(OpKind::MaximumF, x);
    case ScalarOp::LogAddExp: return log_add_exp(b, dtype, x);
    case ScalarOp::Floor: return b.apply(OpKind::Floor, x);
    case ScalarOp::Ceil: return b.apply(OpKind::Ceil, x);
    case ScalarOp::Eq: return b.compare(FloatPredicate::Oeq, x[0], x[1]);
    case ScalarOp::Ne: return b.compare(FloatPredicate::Une, x[0], x[1]);
    case ScalarOp::Lt: return b.compare(FloatPredicate::Olt, x[0], x[1]);
    case ScalarOp::Le: return b.compare(FloatPredicate::Ole, x[0], x[1]);
    default:
      return b.call_extern(cat("__nv_", info(op).name, single ? "f" : ""), x, scalar_of(dtype));
  }
}

// From Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
Value philox(tile::Builder& b, Value counter, Value wide_key) {
  constexpr int kRounds = 10;
  const auto word = [&](uint32_t bits) {
    return b.integer(tile::Scalar::I32, static_cast<int32_t>(bits));
  };
  const auto low_half = [&](Value x) { return b.convert(OpKind::TruncI, x, tile::Scalar::I32); };
  const auto widened = [&](Value x) { return b.convert(OpKind::ExtUI, x, tile::Scalar::I64); };
  const Value multiplier = word(0xD256D193);
  const Value key_step = word(0x9E3779B9);
  const Value half = b.integer(tile::Scalar::I64, 32);

  Value key = low_half(wide_key);
  Value low = low_half(counter);
  Value high = low_half(b.apply(OpKind::ShrUI, {counter, half}));
  for (int round = 0; round < kRounds; ++round) {
    const Value carried = b.apply(OpKind::MulHiUI, {low, multiplier});
    const Value mixed = b.apply(OpKind::XorI, {b.apply(OpKind::XorI, {carried, key}), high});
    high = b.apply(OpKind::MulI, {low, multiplier});
    low = mixed;
    key = b.apply(OpKind::AddI, {key, key_step});
  }
  return b.apply(OpKind::OrI, {b.apply(OpKind::ShlI, {widened(high), half}), widened(low)});
}

// By squaring, once for each bit.
Value integer_power(tile::Builder& b, DType dtype, Value base, Value exponent) {
  const tile::Scalar type = scalar_of(dtype);
  const int bits = bit_width(type) - (is_signed_int(dtype) ? 1 : 0);
  const Value one = b.integer(type, 1);
  Value result = one;
  for (int bit = 0; bit < bits; ++bit) {
    const Value odd = b.compare(IntPredicate::Eq, b.apply(OpKind::AndI, {exponent, one}), one);
    result = b.select(odd, b.apply(OpKind::MulI, {result, base}), result);
    base = b.apply(OpKind::MulI, {base, base});
    exponent = b.apply(OpKind::ShrUI, {exponent, one});
  }
  return result;
}

Value integer_op(tile::Builder& b, ScalarOp op, DType dtype, const Values& x) {
  const bool is_bool = dtype == DType::Bool;
  const bool is_signed = is_signed_int(dtype);
  const auto by_sign = [&](OpKind with, OpKind without) {
    return b.apply(is_signed ? with : without, x);
  };
  switch (op) {
    case ScalarOp::Add: return b.apply(is_bool ? OpKind::OrI : OpKind::AddI, x);
    case ScalarOp::Sub: return b.apply(OpKind::SubI, x);
    case ScalarOp::Mul: return b.apply(is_bool ? OpKind::AndI : OpKind::MulI, x);
    case ScalarOp::Div: return by_sign(OpKind::DivSI, OpKind::DivUI);
    case ScalarOp::Rem: return by_sign(OpKind::RemSI, OpKind::RemUI);
    case ScalarOp::Neg: return b.apply(OpKind::SubI, {b.integer(scalar_of(dtype), 0), x[0]});
    case ScalarOp::Abs: return is_signed ? b.apply(OpKind::AbsI, x) : x[0];
    case ScalarOp::Min: return by_sign(OpKind::MinSI, is_bool ? OpKind::AndI : OpKind::MinUI);
    case ScalarOp::Max: return by_sign(OpKind::MaxSI, is_bool ? OpKind::OrI : OpKind::MaxUI);
    case ScalarOp::And: return b.apply(OpKind::AndI, x);
    case ScalarOp::Or: return b.apply(OpKind::OrI, x);
    case ScalarOp::Xor: return b.apply(OpKind::XorI, x);
    case ScalarOp::ShiftLeft: return b.apply(OpKind::ShlI, x);
    case ScalarOp::ShiftRight: return by_sign(OpKind::ShrSI, OpKind::ShrUI);
    case ScalarOp::Philox: return philox(b, x[0], x[1]);
    case ScalarOp::Pow: return integer_power(b, dtype, x[0], x[1]);
    case ScalarOp::Eq: return b.compare(IntPredicate::Eq, x[0], x[1]);
    case ScalarOp::Ne: return b.compare(IntPredicate::Ne, x[0], x[1]);
    case ScalarOp::Lt:
      return b.compare(is_signed ? IntPredicate::Slt : IntPredicate::Ult, x[0], x[1]);
    case ScalarOp::Le:
      return b.compare(is_signed ? IntPredicate::Sle : IntPredicate::Ule, x[0], x[1]);
    default: TF_FAIL(info(op).name, " of ", dtype);
  }
}

}  // namespace

Value emit_op(tile::Builder& b, ScalarOp op, DType dtype, const Values& operands) {
  if (op == ScalarOp::Where) return b.select(operands[0], operands[1], operands[2]);
  return is_float(dtype) ? float_op(b, op, dtype, operands) : integer_op(b, op, dtype, operands);
}

Value emit_cast(tile::Builder& b, Value value, DType from, DType to) {
  if (from == to) return value;
  const auto through = [&](DType middle) {
    return emit_cast(b, emit_cast(b, value, from, middle), middle, to);
  };
  // Eager converts to and from the narrow floats by way of float32, rounding twice.
  const auto is_narrow = [](DType type) { return is_float(type) && size_of(type) < 4; };
  if ((is_narrow(from) || is_narrow(to)) && from != DType::F32 && to != DType::F32) {
    return through(DType::F32);
  }
  if (to == DType::Bool) return emit_op(b, ScalarOp::Ne, from, {value, emit_literal(b, {0}, from)});

  const tile::Scalar target = scalar_of(to);
  const int growth = bit_width(target) - bit_width(scalar_of(from));
  if (is_float(from) && is_float(to)) {
    return b.convert(growth > 0 ? OpKind::ExtF : OpKind::TruncF, value, target);
  }
  if (is_float(from)) {
    // As in eager, a value that does not fit a narrow integer wraps.
    if (size_of(to) < 4) return through(to == DType::U8 ? DType::I64 : DType::I32);
    return b.convert(is_signed_int(to) ? OpKind::FPToSI : OpKind::FPToUI, value, target);
  }
  if (is_float(to)) {
    return b.convert(is_signed_int(from) ? OpKind::SIToFP : OpKind::UIToFP, value, target);
  }
  if (growth == 0) return value;
  const OpKind widening = is_signed_int(from) ? OpKind::ExtSI : OpKind::ExtUI;
  return b.convert(growth > 0 ? widening : OpKind::TruncI, value, target);
}

Value emit_literal(tile::Builder& b, const graph::Scalar& number, DType dtype) {
  const int64_t bits = number.value.constant().value();
  const bool is_real = number.type == graph::Scalar::Type::Real;
  const double real = is_real ? sym::real_value(bits) : static_cast<double>(bits);
  const tile::Scalar scalar = scalar_of(dtype);
  if (dtype == DType::F64) return b.real(scalar, real);
  if (is_float(dtype))
    return b.real(scalar, is_real ? static_cast<float>(real) : static_cast<float>(bits));
  if (dtype == DType::Bool) return b.integer(scalar, real != 0 ? 1 : 0);
  const int64_t whole = is_real ? sym::evaluate(sym::Fn::RealTrunc, bits, 0) : bits;
  const int unused = 64 - bit_width(scalar);
  return b.integer(scalar, static_cast<int64_t>(static_cast<uint64_t>(whole) << unused) >> unused);
}

const char* atomic_name(ScalarOp op, DType dtype) {
  if (op == ScalarOp::Add) return is_float(dtype) ? "fadd" : dtype == DType::Bool ? "or" : "add";
  TF_CHECK(!is_float(dtype) && (op == ScalarOp::Min || op == ScalarOp::Max), info(op).name);
  if (op == ScalarOp::Min) return is_signed_int(dtype) ? "min" : "umin";
  return is_signed_int(dtype) ? "max" : "umax";
}

}  // namespace tilefuse::schedule
