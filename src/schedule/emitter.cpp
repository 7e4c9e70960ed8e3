#include "schedule/emitter.h"

#include <algorithm>
#include <utility>

#include "runtime/findings.h"
#include "schedule/scalar_ops.h"
#include "support/overloaded.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {

using graph::ScalarOp;
using sym::Expr;
using tile::IntPredicate;
using tile::OpKind;
using tile::Scalar;
using tile::Value;

namespace {

Scalar in_memory(DType dtype) { return dtype == DType::Bool ? Scalar::I8 : tile::scalar_of(dtype); }

}  // namespace

Emitter::Emitter(const graph::Graph& graph, const fusion::Nest& nest, tile::Builder& builder,
                 Scalar index_type)
    : graph_(graph), nest_(nest), index_type_(index_type), needs_(fusion::dependencies(nest)) {
  scope_.builder = &builder;
  scope_.values.resize(nest.body.size());
  for (size_t i = 0; i < nest.body.size(); ++i) {
    const fusion::Statement& statement = nest.body[i];
    const auto* store = statement.as<fusion::Store>();
    // These two have an effect at each point, even where their operands do not change.
    const bool everywhere = store != nullptr && store->combine;
    const bool scans = statement.as<fusion::Scan>() != nullptr;
    std::vector<int> own;
    for (const fusion::Axis& axis : nest.axes) {
      bool varies = everywhere || (scans && axis.reduced);
      fusion::for_each_expr(statement,
                            [&](const Expr& e) { varies |= sym::uses_index(e, axis.id); });
      for (const int need : needs_[i]) varies |= std::ranges::count(varies_[need], axis.id) > 0;
      if (varies && !(axis.reduced && statement.as<fusion::Reduce>())) own.push_back(axis.id);
    }
    varies_.push_back(std::move(own));
  }
}

void Emitter::nested(tile::Builder& builder, const std::function<void()>& body) {
  Scope outer = scope_;
  scope_.builder = &builder;
  scope_.watches.clear();
  body();
  emit_held_watches();
  scope_ = std::move(outer);
}

Value Emitter::pointer_elsewhere(int access, const std::vector<int>& lookups,
                                 const std::function<void()>& move) {
  Scope here = std::exchange(scope_, {.builder = scope_.builder,
                                      .values = std::vector<Value>(nest_.body.size()),
                                      .indices = scope_.indices,
                                      .raises = false});
  move();
  for (const int lookup : lookups) value(lookup);
  const fusion::Statement& statement = nest_.body[access];
  const auto* load = statement.as<fusion::Load>();
  const Value there =
      pointer(load != nullptr ? load->tensor : statement.as<fusion::Store>()->tensor,
              statement.dtype, *offset_of(statement));
  scope_ = std::move(here);
  return there;
}

Value Emitter::parameter(const Argument& argument, const tile::Type& type) {
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (arguments_[i] == argument && b().type(parameters_[i]) == type) return parameters_[i];
  }
  arguments_.push_back(argument);
  parameters_.push_back(b().add_param(type));
  return parameters_.back();
}

Value Emitter::pointer(graph::TensorId tensor, DType dtype, const Expr& offset) {
  const Value base = parameter({Argument::Kind::Pointer, graph_.memory_of(tensor)},
                               tile::pointer_to(in_memory(dtype)));
  return address(base, offset);
}

Value Emitter::address(Value base, const Expr& offset) {
  return offset == 0 ? base : b().add_ptr(base, index(offset));
}

Value Emitter::both(Value a, Value c) {
  return a && c ? b().apply(OpKind::AndI, {a, c}) : a ? a : c;
}

ScalarOp Emitter::op_of(int statement) const {
  const auto* scan = nest_.body[statement].as<fusion::Scan>();
  return scan != nullptr ? scan->op : nest_.body[statement].as<fusion::Reduce>()->op;
}

tile::Builder::Body Emitter::combiner(ScalarOp op, DType dtype) {
  return [=](tile::Builder& inner, const tile::Values& pair) -> tile::Values {
    return {emit_op(inner, op, dtype, pair)};
  };
}

Value Emitter::value(int statement) {
  if (!scope_.values[statement]) {
    const Value made = emit(statement);
    scope_.values[statement] = made;
  }
  return scope_.values[statement];
}

Value Emitter::emit(int i) {
  const fusion::Statement& statement = nest_.body[i];
  if (statement.as<fusion::Reduce>() != nullptr || statement.as<fusion::Scan>() != nullptr) {
    return fold(i);
  }
  for (const int need : needs_[i]) value(need);
  return std::visit(
      Overloaded{
          [&](const fusion::Evaluate& op) { return evaluate(op.value, statement.dtype); },
          [&](const fusion::Load& op) { return load(i, op); },
          [&](const fusion::Apply& op) { return apply(i, op); },
          [&](const fusion::Resolve& op) { return resolve(i, op); },
          [&](const fusion::Choose& op) {
            const Value first = value(statement.operands[0]);
            const Value condition = truth(op.condition);
            return condition ? b().select(condition, first, value(statement.operands[1])) : first;
          },
          [&](const fusion::Store& op) {
            store(i, op);
            return value(statement.operands[0]);
          },
          [](const auto&) { return Value{}; },
      },
      statement.op);
}

Value Emitter::evaluate(const graph::Scalar& number, DType dtype) {
  if (number.value.constant()) return emit_literal(b(), number, dtype);
  if (number.type != graph::Scalar::Type::Real) {
    return emit_cast(b(), integer(number.value, /*as_data=*/true), DType::I64, dtype);
  }
  const Value real = parameter({Argument::Kind::Real, 0, number.value}, {Scalar::F64});
  return emit_cast(b(), real, DType::F64, dtype);
}

Value Emitter::load(int i, const fusion::Load& op) {
  const DType dtype = nest_.body[i].dtype;
  const Value from = pointer(op.tensor, dtype, op.offset);
  const Value inside = in_bounds(varies_[i]);
  const Value loaded = b().load(from, both(inside, truth(op.condition)));
  return dtype == DType::Bool ? emit_cast(b(), loaded, DType::U8, dtype) : loaded;
}

void Emitter::store(int i, const fusion::Store& op) {
  const DType dtype = nest_.body[i].dtype;
  Value stored = value(nest_.body[i].operands[0]);
  if (dtype == DType::Bool) stored = emit_cast(b(), stored, dtype, DType::U8);
  const Value to = pointer(op.tensor, dtype, op.offset);
  const Value inside = in_bounds(varies_[i]);
  const Value mask = both(inside, truth(op.condition));
  if (op.watch) watch(op, {to, stored, mask});
  if (op.watch && op.watch->only) return;
  if (op.combine) {
    combine_into(to, stored, mask, *op.combine, dtype);
  } else {
    b().store(to, stored, mask);
  }
}

void Emitter::watch(const fusion::Store& op, Stored stored) {
  stored.offsets = [this, &op](tile::Builder& inner) {
    Value offsets;
    nested(inner, [&] { offsets = resize(index(op.offset), Scalar::I64); });
    return offsets;
  };
  const int64_t bytes = op.watch->position * int64_t{sizeof(runtime::Finding)};
  stored.finding = parameter({Argument::Kind::Pointer, op.watch->findings, bytes},
                             tile::pointer_to(Scalar::I64));
  stored.ignores_infinity = op.watch->ignores_infinity;
  scope_.watches.push_back(std::move(stored));
  if (!holds_watches_) emit_held_watches();
}

void Emitter::emit_held_watches() {
  const std::vector<Stored> held = std::exchange(scope_.watches, {});
  watch_stores(b(), held);
}

void Emitter::combine_into(Value to, Value terms, Value mask, ScalarOp op, DType dtype) {
  // The mask takes the shape of the whole tile, and the operands follow it.
  for (const fusion::Axis& axis : nest_.axes) {
    mask = both(mask, b().compare(IntPredicate::Sge, index(axis.index()), index(0)));
  }
  b().atomic(atomic_name(op, dtype), to, terms, mask);
}

Value Emitter::apply(int i, const fusion::Apply& op) {
  const fusion::Statement& statement = nest_.body[i];
  tile::Values operands;
  for (const int operand : statement.operands) operands.push_back(value(operand));
  const DType from = nest_.body[statement.operands.back()].dtype;
  switch (op.op) {
    case ScalarOp::Cast: return emit_cast(b(), operands[0], from, statement.dtype);
    case ScalarOp::Bitcast:
      return b().convert(OpKind::Bitcast, operands[0], tile::scalar_of(statement.dtype));
    case ScalarOp::Divisor:
      if (nest_.device.is_cpu()) {
        require(i, emit_cast(b(), operands[0], from, DType::Bool), op.condition, ErrorKind::Runtime,
                "ZeroDivisionError: integer division by zero");
      }
      return operands[0];
    default: return emit_op(b(), op.op, from, operands);
  }
}

Value Emitter::resolve(int i, const fusion::Resolve& op) {
  Value found = value(nest_.body[i].operands[0]);
  const Value bound = integer(op.lookup.bound, /*as_data=*/true);
  const Value zero = b().integer(Scalar::I64, 0);
  if (op.lookup.wraps) {
    const Value negative = b().compare(IntPredicate::Slt, found, zero);
    found = b().select(negative, b().apply(OpKind::AddI, {found, bound}), found);
  }
  const Value valid = b().compare(IntPredicate::Ult, found, bound);
  const auto length = op.lookup.bound.constant();
  if (op.lookup.message.empty()) {
    require(i, valid, op.condition, ErrorKind::Index,
            cat(kIndexOutOfRange, ": an index is out of bounds for its dimension",
                length ? cat(" with size ", *length) : ""));
  } else {
    require(i, valid, op.condition, ErrorKind::Runtime, op.lookup.message);
  }
  // Lanes that are not checked must stay inside the tensor too.
  const Value safe = resize(b().select(valid, found, zero), index_type_);
  bind(op.id, safe);
  return safe;
}

void Emitter::require(int i, Value holds, const Expr& where, ErrorKind kind,
                      const std::string& message) {
  if (!scope_.raises) return;
  const Value inside = in_bounds(varies_[i]);
  if (const Value matters = both(inside, truth(where))) {
    const Value idle = b().apply(OpKind::XorI, {matters, b().integer(Scalar::I1, 1)});
    holds = b().apply(OpKind::OrI, {holds, idle});
  }
  b().create_effect(OpKind::Assert, {holds},
                    {{"message", message}, {"error", static_cast<int64_t>(kind)}});
}

}  // namespace tilefuse::schedule
