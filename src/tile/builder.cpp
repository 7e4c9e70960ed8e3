#include "tile/builder.h"

#include <algorithm>
#include <utility>

#include "support/error.h"
#include "tile/floats.h"
#include "tile/verify.h"

namespace tilefuse::tile {
namespace {

std::vector<Op>& entry_ops(Function& function) {
  if (function.body.blocks.empty()) function.body.blocks.emplace_back();
  return function.body.blocks.front().ops;
}

Values present(Values values) {
  std::erase(values, Value{});
  return values;
}

Attributes integer_attribute(std::string name, int64_t value) { return {{std::move(name), value}}; }

}  // namespace

Builder::Builder(Function& function) : Builder(function, entry_ops(function)) {}
Builder::Builder(Function& function, std::vector<Op>& ops) : function_(&function), ops_(&ops) {}

Value Builder::add_param(Type type, std::string name, Attributes attrs) {
  const Value value = function_->add_value(std::move(type));
  function_->body.blocks.front().args.push_back(value);
  function_->param_names.push_back(std::move(name));
  function_->param_attrs.push_back(std::move(attrs));
  return value;
}

Values Builder::append(Op op, const std::vector<Type>& results) {
  for (const Type& result : results) op.results.push_back(function_->add_value(result));
  op.location = location_;
  verify(*function_, op);
  ops_->push_back(std::move(op));
  return ops_->back().results;
}

Value Builder::create(OpKind kind, Values operands, Type result, Attributes attrs) {
  return append({kind, std::move(operands), {}, std::move(attrs)}, {std::move(result)})[0];
}

void Builder::create_effect(OpKind kind, Values operands, Attributes attrs) {
  append({kind, std::move(operands), {}, std::move(attrs)}, {});
}

Value Builder::integer(Scalar scalar, int64_t value) {
  return create(OpKind::Constant, {}, {scalar}, {{"value", wrap_integer(scalar, value)}});
}

Value Builder::real(Scalar scalar, double value) {
  return create(OpKind::Constant, {}, {scalar}, {{"value", round_float(scalar, value)}});
}

Value Builder::program_id(int axis) {
  return create(OpKind::ProgramId, {}, {Scalar::I32}, integer_attribute("axis", axis));
}

Value Builder::make_range(int64_t length) {
  return create(OpKind::MakeRange, {}, {Scalar::I32, 0, {length}},
                {{"end", length}, {"start", int64_t{0}}});
}

Dim Builder::extent(Value length) {
  // Blocks under construction cannot be searched for the ids in use, so a value's id is taken.
  const int id = function_->add_value({Scalar::I64}).id;
  create_effect(OpKind::Extent, {length}, integer_attribute("id", id));
  return dynamic_dim(id);
}

Value Builder::iota(Shape shape, int axis) {
  return create(OpKind::Iota, {}, {Scalar::I64, 0, std::move(shape)},
                integer_attribute("axis", axis));
}

Value Builder::strided(Value base, const Values& strides, Shape shape) {
  Values operands{base};
  operands.insert(operands.end(), strides.begin(), strides.end());
  return create(OpKind::Strided, std::move(operands), type(base).with_shape(std::move(shape)));
}

Value Builder::broadcast(Value value, const Shape& shape) {
  const Type from = type(value);
  if (from.shape == shape) return value;
  return create(from.is_tile() ? OpKind::Broadcast : OpKind::Splat, {value},
                from.with_shape(shape));
}

Value Builder::expand_dims(Value value, int axis) {
  Type result = type(value);
  TF_CHECK(axis >= 0 && axis <= result.rank(), "axis ", axis, " of ", result);
  if (!result.is_tile()) return broadcast(value, {1});
  result.shape.insert(result.shape.begin() + axis, 1);
  return create(OpKind::ExpandDims, {value}, std::move(result), integer_attribute("axis", axis));
}

Values Builder::broadcast_together(Values values) {
  Shape shape;
  for (const Value value : values) {
    TF_CHECK(value, "an operand is missing");
    const Shape& own = function_->type(value).shape;
    if (own.empty()) continue;
    if (shape.empty()) shape = own;
    TF_CHECK(own.size() == shape.size(), "cannot broadcast ", type(value), " to ",
             join(shape, "x"));
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (shape[axis] == 1) shape[axis] = own[axis];
    }
  }
  for (Value& value : values) value = broadcast(value, shape);
  return values;
}

Value Builder::apply(OpKind kind, Values operands, Attributes attrs) {
  operands = broadcast_together(std::move(operands));
  Type result = type(operands.at(0));
  return create(kind, std::move(operands), std::move(result), std::move(attrs));
}

Value Builder::compare(IntPredicate predicate, Value a, Value b) {
  const Values operands = broadcast_together({a, b});
  return create(OpKind::CmpI, operands, type(operands[0]).with_scalar(Scalar::I1),
                integer_attribute("predicate", static_cast<int64_t>(predicate)));
}

Value Builder::compare(FloatPredicate predicate, Value a, Value b) {
  const Values operands = broadcast_together({a, b});
  return create(OpKind::CmpF, operands, type(operands[0]).with_scalar(Scalar::I1),
                integer_attribute("predicate", static_cast<int64_t>(predicate)));
}

Value Builder::select(Value condition, Value a, Value b) {
  const Values operands = broadcast_together({condition, a, b});
  return create(OpKind::Select, operands, type(operands[1]));
}

Value Builder::convert(OpKind kind, Value value, Scalar to, Attributes attrs) {
  return create(kind, {value}, type(value).with_scalar(to), std::move(attrs));
}

Value Builder::call_extern(std::string symbol, Values operands, Scalar result) {
  operands = broadcast_together(std::move(operands));
  Type result_type = type(operands.at(0)).with_scalar(result);
  return create(OpKind::Extern, std::move(operands), std::move(result_type),
                {{"libname", std::string()},
                 {"libpath", std::string()},
                 {"pure", int64_t{1}},
                 {"symbol", std::move(symbol)}});
}

Value Builder::add_ptr(Value pointer, Value offset) {
  return apply(OpKind::AddPtr, {pointer, offset});
}

Value Builder::load(Value pointer, Value mask, Value other) {
  const Values operands = broadcast_together(present({pointer, mask, mask ? other : Value{}}));
  return create(OpKind::Load, operands, type(operands[0]).pointee());
}

void Builder::store(Value pointer, Value value, Value mask) {
  create_effect(OpKind::Store, broadcast_together(present({pointer, value, mask})));
}

Value Builder::atomic(std::string op, Value pointer, Value value, Value mask) {
  const Values operands = broadcast_together(present({pointer, value, mask}));
  return create(
      OpKind::AtomicRmw, operands, type(operands[1]),
      {{"op", std::move(op)}, {"sem", std::string("relaxed")}, {"scope", std::string("gpu")}});
}

std::vector<Type> Builder::types(std::span<const Value> values) const {
  std::vector<Type> result;
  for (const Value value : values) result.push_back(type(value));
  return result;
}

Region Builder::region(const std::vector<Type>& args, const Body& body, OpKind terminator) {
  Block block;
  for (const Type& arg : args) block.args.push_back(function_->add_value(arg));
  Builder inner(*function_, block.ops);
  inner.set_location(location_);
  inner.create_effect(terminator, body ? body(inner, block.args) : Values{});
  Region result;
  result.blocks.push_back(std::move(block));
  return result;
}

Region Builder::combiner(const Values& operands, const Body& combine) {
  std::vector<Type> args;
  args.reserve(2 * operands.size());
  for (size_t i = 0; i < 2 * operands.size(); ++i) {
    args.push_back(type(operands[i % operands.size()]).element());
  }
  return region(args, combine);
}

Values Builder::reduce(const Values& operands, int axis, const Body& combine) {
  Op op{OpKind::Reduce, broadcast_together(operands), {}, integer_attribute("axis", axis)};
  op.regions.push_back(combiner(operands, combine));
  std::vector<Type> results = types(op.operands);
  for (Type& result : results) {
    TF_CHECK(axis >= 0 && axis < result.rank(), "axis ", axis, " of ", result);
    result.shape.erase(result.shape.begin() + axis);
  }
  return append(std::move(op), results);
}

Values Builder::scan(const Values& operands, int axis, const Body& combine) {
  Op op{OpKind::Scan, broadcast_together(operands), {}, integer_attribute("axis", axis)};
  op.attrs.set("reverse", int64_t{0});
  op.regions.push_back(combiner(operands, combine));
  const std::vector<Type> results = types(op.operands);
  return append(std::move(op), results);
}

Values Builder::loop(Value lower, Value upper, Value step, const Values& initial,
                     const Body& body) {
  Op op{OpKind::For, {lower, upper, step}};
  op.operands.insert(op.operands.end(), initial.begin(), initial.end());
  op.regions.push_back(region(types(std::span(op.operands).subspan(2)), body));
  return append(std::move(op), types(initial));
}

Values Builder::loop_while(const Values& initial, const Body& condition, const Body& body) {
  const std::vector<Type> carried = types(initial);
  Op op{OpKind::While, initial};
  op.regions.push_back(region(carried, condition, OpKind::Condition));
  op.regions.push_back(region(carried, body));
  return append(std::move(op), carried);
}

Values Builder::branch(Value condition, const Body& then_body, const Body& else_body) {
  Op op{OpKind::If, {condition}};
  op.regions.push_back(region({}, then_body));
  op.regions.push_back(region({}, else_body));
  const std::vector<Type> results = types(op.regions[0].blocks[0].ops.back().operands);
  return append(std::move(op), results);
}

void Builder::finish() { create_effect(OpKind::Return, {}); }

}  // namespace tilefuse::tile
