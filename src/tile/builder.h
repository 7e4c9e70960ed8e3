#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tile/ir.h"

namespace tilefuse::tile {

using Values = std::vector<Value>;

/// Appends ops to a block, inferring result types and checking each op as it is made.
///
/// Elementwise ops, loads and stores broadcast their operands to one shape: a single element is
/// splat, and in tiles of equal rank an axis of length 1 is stretched.
class Builder {
 public:
  /// Appends to the entry block of `function`, which is made if there is none.
  explicit Builder(Function& function);
  /// Appends to `ops`, which the caller will place in `function`.
  Builder(Function& function, std::vector<Op>& ops);

  /// A copy, because making a value may move the function's types.
  Type type(Value value) const { return function_->type(value); }
  void set_location(Location location) { location_ = location; }

  Value add_param(Type type, std::string name = {}, Attributes attrs = {});

  /// Any op without regions. Nothing is broadcast.
  Value create(OpKind kind, Values operands, Type result, Attributes attrs = {});
  void create_effect(OpKind kind, Values operands, Attributes attrs = {});
  /// Any op at all. It is given results of these types, which are returned.
  Values append(Op op, const std::vector<Type>& results);
  /// Takes over an op that already has its results, such as a clone.
  void insert(Op op) { ops_->push_back(std::move(op)); }

  Value integer(Scalar scalar, int64_t value);
  Value real(Scalar scalar, double value);
  Value program_id(int axis);
  Value make_range(int64_t length);
  /// Defines a fresh run-time extent.
  Dim extent(Value length);
  Value iota(Shape shape, int axis);
  Value strided(Value base, const Values& strides, Shape shape);

  Value broadcast(Value value, const Shape& shape);
  Value expand_dims(Value value, int axis);

  /// An elementwise op whose result has the type of its operands.
  Value apply(OpKind kind, Values operands, Attributes attrs = {});
  Value compare(IntPredicate predicate, Value a, Value b);
  Value compare(FloatPredicate predicate, Value a, Value b);
  Value select(Value condition, Value a, Value b);
  Value convert(OpKind kind, Value value, Scalar to, Attributes attrs = {});
  /// A pure libdevice function.
  Value call_extern(std::string symbol, Values operands, Scalar result);

  Value add_ptr(Value pointer, Value offset);
  Value load(Value pointer, Value mask = {}, Value other = {});
  void store(Value pointer, Value value, Value mask = {});
  /// A relaxed AtomicRmw. `op` is TTIR's word, such as "fadd".
  Value atomic(std::string op, Value pointer, Value value, Value mask = {});

  /// Builds a region's block from its arguments, and returns what it yields.
  using Body = std::function<Values(Builder&, const Values&)>;

  /// `combine` receives all left elements, then all right ones.
  Values reduce(const Values& operands, int axis, const Body& combine);
  Values scan(const Values& operands, int axis, const Body& combine);
  /// `body` receives the counter, then the carried values.
  Values loop(Value lower, Value upper, Value step, const Values& initial, const Body& body);
  /// `condition` returns an I1, then the carried values.
  Values loop_while(const Values& initial, const Body& condition, const Body& body);
  /// An empty `else_body` does nothing.
  Values branch(Value condition, const Body& then_body, const Body& else_body);

  /// Ends a kernel.
  void finish();

 private:
  std::vector<Type> types(std::span<const Value> values) const;
  Values broadcast_together(Values values);
  Region region(const std::vector<Type>& args, const Body& body, OpKind terminator = OpKind::Yield);
  Region combiner(const Values& operands, const Body& combine);

  Function* function_;
  std::vector<Op>* ops_;
  Location location_;
};

}  // namespace tilefuse::tile
