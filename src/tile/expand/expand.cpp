#include "tile/expand.h"

#include "tile/dead_code.h"
#include "tile/expand/parts.h"
#include "tile/rewrite.h"

namespace tilefuse::tile {
namespace expand {

Value any_of(Builder& builder, Value flags) {
  while (builder.type(flags).is_tile()) {
    flags = builder.reduce(
        {flags}, builder.type(flags).rank() - 1,
        [](Builder& b, const Values& pair) { return Values{b.apply(OpKind::OrI, pair)}; })[0];
  }
  return flags;
}

Value logical_not(Builder& builder, Value flags) {
  return builder.apply(OpKind::XorI, {flags, builder.integer(Scalar::I1, 1)});
}

Value convert_float(Builder& builder, Value value, Scalar to) {
  const Scalar from = builder.type(value).scalar;
  if (from == to) return value;
  if (bit_width(from) == 8) {
    return convert_float(builder, builder.convert(OpKind::FpToFp, value, Scalar::F32), to);
  }
  if (bit_width(from) == bit_width(to)) value = builder.convert(OpKind::ExtF, value, Scalar::F32);
  return builder.convert(bit_width(to) > bit_width(from) ? OpKind::ExtF : OpKind::TruncF, value,
                         to);
}

}  // namespace expand

namespace {

using enum OpKind;

Value ceil_divide(Builder& b, Value x, Value y) {
  const Value zero = b.integer(b.type(x).scalar, 0);
  const Value quotient = b.apply(DivSI, {x, y});
  const Value inexact = b.compare(IntPredicate::Ne, b.apply(RemSI, {x, y}), zero);
  const Value positive = b.compare(IntPredicate::Sge, b.apply(XorI, {x, y}), zero);
  const Value above = b.apply(AddI, {quotient, b.integer(b.type(x).scalar, 1)});
  return b.select(b.apply(AndI, {inexact, positive}), above, quotient);
}

Scalar integer_as_wide_as(Scalar scalar) {
  switch (bit_width(scalar)) {
    case 64: return Scalar::I64;
    case 32: return Scalar::I32;
    case 16: return Scalar::I16;
    default: return Scalar::I8;
  }
}

/// An AtomicRmw with the ordering of `model`.
Value update(Builder& b, const Op& model, std::string kind, const Values& operands) {
  Attributes attrs = model.attrs;
  attrs.set("op", std::move(kind));
  return b.create(AtomicRmw, operands, b.type(operands[1]), std::move(attrs));
}

/// `operands` are a pointer and perhaps a mask.
Value atomic_load(Builder& b, const Op& model, Values operands) {
  const Type pointer = b.type(operands[0]);
  if (model.attrs.text("sem") == "relaxed" || pointer.pointer_depth > 1) {
    return b.create(Load, operands, pointer.pointee(), {{"isVolatile", int64_t{1}}});
  }
  const Scalar bits = integer_as_wide_as(pointer.scalar);
  operands[0] = b.create(Bitcast, {operands[0]}, {bits, 1, pointer.shape});
  operands.insert(operands.begin() + 1, b.broadcast(b.integer(bits, 0), pointer.shape));
  const Value old = update(b, model, "or", operands);
  return b.convert(pointer.scalar == Scalar::I1 ? TruncI : Bitcast, old, pointer.scalar);
}

Value atomic_poll(Builder& builder, const Op& op) {
  // The IR has no clock, so each poll is charged about what an atomic access takes.
  constexpr int64_t kNanosecondsPerPoll = 10;
  const bool has_timeout = op.operands.size() > 2;
  Values initial{
      builder.broadcast(builder.integer(Scalar::I1, 1), builder.type(op.operands[0]).shape)};
  if (has_timeout) initial.push_back(op.operands[2]);
  const auto poll = [&](Builder& b, Values state) {
    const Value seen = atomic_load(b, op, {op.operands[0], state[0]});
    state[0] = b.apply(AndI, {state[0], b.compare(IntPredicate::Ne, seen, op.operands[1])});
    Value again = expand::any_of(b, state[0]);
    if (has_timeout) {
      const Value cost = b.integer(Scalar::I64, kNanosecondsPerPoll);
      again = b.apply(AndI, {again, b.compare(IntPredicate::Ugt, state[1], cost)});
      state[1] = b.apply(SubI, {state[1], cost});
    }
    state.insert(state.begin(), again);
    return state;
  };
  const Values last =
      builder.loop_while(initial, poll, [](Builder&, const Values& state) { return state; });
  return expand::logical_not(builder, last[0]);
}

std::optional<Values> expand_op(Builder& b, const Module& module, const Op& op) {
  switch (op.kind) {
    case ApproxDivF: return Values{b.apply(DivF, op.operands)};
    case CeilDivSI: return Values{ceil_divide(b, op.operands[0], op.operands[1])};
    case AtomicLoad: return Values{atomic_load(b, op, op.operands)};
    case AtomicStore: update(b, op, "exch", op.operands); return Values{};
    case AtomicPoll: return Values{atomic_poll(b, op)};
    // Launches do not overlap, so there is nothing to wait for.
    case GridDependencyWait:
    case GridDependencyLaunch: return Values{};
    case DotScaled: return Values{expand::dot_scaled(b, op)};
    case MapElementwise: return expand::map_elementwise(b, module, op);
    default: return std::nullopt;
  }
}

}  // namespace

void structure_control(Module& module) {
  for (Function& function : module.functions) expand::structure_branches(function);
  expand::inline_calls(module);
}

void expand_rare_ops(Module& module) {
  structure_control(module);
  rewrite(module.kernel(), [&](Builder& b, const Op& op) { return expand_op(b, module, op); });
  remove_dead_code(module);
}

}  // namespace tilefuse::tile
