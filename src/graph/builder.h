#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <vector>

#include "graph/graph.h"

/// The vocabulary that lowerings are written in: whole tensors, broadcast as PyTorch does.
namespace tilefuse::graph {

class Builder;

/// A view of a tensor in the graph that is being built.
struct Val {
  Builder* builder = nullptr;
  View view;

  DType dtype() const { return view.layout.dtype; }
  const Layout& layout() const { return view.layout; }
  const Exprs& sizes() const { return view.layout.sizes; }
  const Expr& size(int axis) const { return view.layout.sizes[axis]; }
  int rank() const { return view.layout.rank(); }
  Device device() const;
};

/// An index in terms of a loop's indices.
using IndexMap = std::function<Exprs(const Exprs&)>;
/// A number, or a truth value, in terms of a loop's indices.
using IndexFunction = std::function<Expr(const Exprs&)>;
/// An index in terms of a loop's indices, and then of the values of its lookups.
using LookupMap = std::function<Exprs(const Exprs&, const Exprs&)>;

/// An integer tensor that indexes an axis of another. It is broadcast to the loop.
struct Indexer {
  Val indices;
  Lookup lookup;
};

/// What stands for each indexer's value in a LookupMap, for a loop of that rank.
Exprs lookup_indices(const std::vector<Indexer>& indexers, size_t rank);

class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  Graph& graph() { return graph_; }
  /// Says where the nodes that follow come from, and the device of the tensors that they make.
  void begin(int source, Device device);
  Val val(View view) { return {this, std::move(view)}; }
  Val add_tensor(Layout layout) { return val(graph_.add_tensor(std::move(layout), device_)); }
  void add_node(Node node);
  /// Adds a copy of `value` in place of `node`, with the same result.
  void replace_by_copy(Node node, const Val& value);
  /// A point in the building, to which `rewind` returns.
  struct Mark {
    size_t nodes = 0;
    size_t tensors = 0;
  };
  Mark mark() const { return {graph_.nodes.size(), graph_.tensors.size()}; }
  void rewind(Mark mark);
  /// `view`, of the latest tensor in its memory.
  View current(View view) const;

  /// A tensor of rank 0.
  Val scalar(const Scalar& value, DType dtype);
  /// Each element is an integer function of its index.
  Val generate(const Exprs& sizes, DType dtype, const IndexFunction& value);
  Val uninitialized(const Layout& layout);
  /// The element of a tensor that has one, as a scalar with a symbol of its own.
  Scalar read_scalar(const Val& x);
  /// An int64 tensor of independent random bits, which follow PyTorch's generator for the device.
  Val random_bits(const Exprs& sizes);

  Val map(ScalarOp op, const std::vector<Val>& operands, std::optional<DType> result = {});
  /// `x`, broadcast and cast, in new memory with this layout.
  Val copy(const Val& x, const Layout& layout);
  /// As `copy`, to a tensor that no other node makes.
  Val copy_into(const Val& x, const View& result);
  /// As `copy`, but its readers load it, where they would compute a copy again.
  Val store(const Val& x, const Layout& layout);
  /// The elements of `x` that `at` picks. It must stay inside `x` for all of `sizes`.
  Val reindex(const Val& x, const Exprs& sizes, const IndexMap& at);
  /// As `reindex` where `inside` holds. Elsewhere it is `outside`, which is broadcast unless
  /// `outside_at` picks from it.
  Val overlay(const Val& x, const Exprs& sizes, const IndexMap& at, const IndexFunction& inside,
              const Val& outside, const IndexMap& outside_at = {});
  Val gather(const Val& x, const Exprs& sizes, const std::vector<Indexer>& indexers,
             const LookupMap& at);
  /// Keeps the reduced axes, with length 1.
  Val reduce(ScalarOp op, const Val& x, const std::vector<int>& axes);
  Val scan(ScalarOp op, const Val& x, int axis);

  /// Writes each of `values` to the element of `target` that `at` picks, in place, and returns
  /// `target` as it is afterwards. Pass a fresh copy, unless the source op itself mutates it.
  Val scatter(const Val& target, const Val& values, const std::vector<Indexer>& indexers,
              const LookupMap& at, std::optional<ScalarOp> combine = {});
  /// The whole of a new tensor that takes over the memory of `tensor`.
  View overwrite(TensorId tensor);

 private:
  struct Access {
    Val source;
    Exprs index;
  };

  /// Two int64s, drawn once in each run.
  Val seed();
  Val add_loop(Loop::Form form, const Exprs& domain, const std::vector<Access>& operands,
               View result);
  std::vector<Access> lookup_operands(const std::vector<Indexer>& indexers, const Exprs& sizes);
  /// A layout that nests its axes as the largest operand does.
  View result_like(const std::vector<Access>& operands, DType dtype, const Exprs& sizes);

  Graph& graph_;
  int source_ = 0;
  Device device_;
  int read_count_ = 0;
  int random_count_ = 0;
  std::vector<TensorId> seeds_;       // One for each device that has needed one.
  std::vector<TensorId> successors_;  // By tensor: the one that overwrites it, or -1.
};

// Views. They add no nodes.
Exprs broadcast_sizes(const Exprs& a, const Exprs& b);
Val expand(const Val& x, const Exprs& sizes);
Val permute(const Val& x, const std::vector<int>& order);
Val transpose(const Val& x, int a, int b);
Val unsqueeze(const Val& x, int axis);
/// Drops axes of length 1.
Val squeeze(const Val& x, const std::vector<int>& axes);
Val narrow(const Val& x, int axis, const Expr& start, const Expr& length, const Expr& step = 1);
/// Copies `x` first unless it is contiguous.
Val reshape(const Val& x, const Exprs& sizes);
inline Val flatten(const Val& x) { return reshape(x, {x.layout().numel()}); }
/// The elements at one position along an axis, which is dropped.
Val select(const Val& x, int axis, const Expr& position);
/// Makes two axes of one.
Val split_axis(const Val& x, int axis, const Expr& outer, const Expr& inner);
/// Drops both axes, and adds their diagonal as the last.
Val diagonal(const Val& x, int64_t offset, int rows, int columns);
/// A view along `axis` of a tensor of that rank, from one of rank 1.
Val along(const Val& x, int axis, int rank);

/// A tensor or a number. A number takes the type of the tensor beside it.
class Operand {
 public:
  Operand(Val value) : value_(std::move(value)) {}
  Operand(const Expr& value) : value_(Scalar{value}) {}
  Operand(std::integral auto value) : value_(Scalar{static_cast<int64_t>(value)}) {}
  Operand(std::floating_point auto value) : value_(Scalar{sym::real(value), Scalar::Type::Real}) {}

  const Val* tensor() const { return std::get_if<Val>(&value_); }
  Val beside(const Val& other) const;

 private:
  std::variant<Val, Scalar> value_;
};

Val apply(ScalarOp op, const std::vector<Operand>& operands);
Val cast(const Val& x, DType dtype);
Val where(const Val& condition, const Operand& a, const Operand& b);
Val is_nan(const Val& x);

// Hidden from numbers and expressions, which Operand would otherwise accept on both sides.
template <typename A, typename B>
concept TensorOperands = std::same_as<A, Val> || std::same_as<B, Val>;

#define TF_TENSOR_OPERATOR(symbol, op, first, second) \
  template <typename A, typename B>                   \
    requires TensorOperands<A, B>                     \
  Val operator symbol(const A& a, const B& b) {       \
    return apply(ScalarOp::op, {first, second});      \
  }
TF_TENSOR_OPERATOR(+, Add, a, b)
TF_TENSOR_OPERATOR(-, Sub, a, b)
TF_TENSOR_OPERATOR(*, Mul, a, b)
TF_TENSOR_OPERATOR(/, Div, a, b)
TF_TENSOR_OPERATOR(&, And, a, b)
TF_TENSOR_OPERATOR(|, Or, a, b)
TF_TENSOR_OPERATOR(^, Xor, a, b)
TF_TENSOR_OPERATOR(<, Lt, a, b)
TF_TENSOR_OPERATOR(<=, Le, a, b)
TF_TENSOR_OPERATOR(>, Lt, b, a)
TF_TENSOR_OPERATOR(>=, Le, b, a)
#undef TF_TENSOR_OPERATOR

inline Val operator-(const Val& x) { return apply(ScalarOp::Neg, {x}); }
inline Val operator!(const Val& x) { return apply(ScalarOp::Eq, {x, 0}); }
inline Val eq(const Operand& a, const Operand& b) { return apply(ScalarOp::Eq, {a, b}); }
inline Val ne(const Operand& a, const Operand& b) { return apply(ScalarOp::Ne, {a, b}); }
inline Val minimum(const Operand& a, const Operand& b) { return apply(ScalarOp::Min, {a, b}); }
inline Val maximum(const Operand& a, const Operand& b) { return apply(ScalarOp::Max, {a, b}); }
inline Val abs(const Val& x) { return apply(ScalarOp::Abs, {x}); }
inline Val exp(const Val& x) { return apply(ScalarOp::Exp, {x}); }
inline Val expm1(const Val& x) { return apply(ScalarOp::Expm1, {x}); }
inline Val sin(const Val& x) { return apply(ScalarOp::Sin, {x}); }
inline Val cos(const Val& x) { return apply(ScalarOp::Cos, {x}); }
inline Val pow(const Operand& a, const Operand& b) { return apply(ScalarOp::Pow, {a, b}); }
inline Val log(const Val& x) { return apply(ScalarOp::Log, {x}); }
inline Val log1p(const Val& x) { return apply(ScalarOp::Log1p, {x}); }
inline Val sqrt(const Val& x) { return apply(ScalarOp::Sqrt, {x}); }
inline Val rsqrt(const Val& x) { return apply(ScalarOp::Rsqrt, {x}); }
inline Val tanh(const Val& x) { return apply(ScalarOp::Tanh, {x}); }
inline Val floor(const Val& x) { return apply(ScalarOp::Floor, {x}); }
inline Val clamp(const Val& x, const Operand& least, const Operand& most) {
  return minimum(maximum(x, least), most);
}

/// The type that arithmetic on `dtype` is done in.
DType math_type(DType dtype);
/// `x` in its math type.
inline Val widen(const Val& x) { return cast(x, math_type(x.dtype())); }
/// The value that leaves any other unchanged under a Reduce's op.
Scalar identity_of(ScalarOp op, DType dtype);

}  // namespace tilefuse::graph
