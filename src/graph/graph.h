#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/layout.h"
#include "graph/scalar_op.h"
#include "graph/user_kernel.h"
#include "support/device.h"

/// The graph of primitives that ATen ops are lowered to.
///
/// There are no view ops. A Tensor is a piece of memory laid out as eager lays it out, and an
/// operand is any strided View of one. A tensor's value never changes: an update in place is a new
/// tensor that `overwrites` the old one, which no later node reads.
namespace tilefuse::graph {

using TensorId = int32_t;

struct Tensor {
  Layout layout;  ///< Its offset is 0.
  Device device;
  /// The tensor whose memory and contents this one starts from.
  std::optional<TensorId> overwrites = {};
  /// The source call whose result it is. Eager holds no tensor like one that has none.
  std::optional<int> result_of = {};
  /// Whether it is written to memory even if all its readers could compute it.
  bool is_stored = false;
};

struct View {
  TensorId tensor = 0;
  Layout layout;
};

/// A value that is known on the host: a size, or anything computed from sizes and `item()`.
struct Scalar {
  enum class Type : uint8_t { Int, Bool, Real };

  Expr value;
  Type type = Type::Int;
};

/// A value that only the host understands, such as a complex tensor.
struct Object {
  int index = 0;
};

using Value = std::variant<std::monostate, View, Scalar, Object>;

// The forms of a Loop. Each says what its operands are.

/// No operands. The result is `value`, which may use the loop's indices, cast to its type.
struct Fill {
  Scalar value;
};

struct Map {
  ScalarOp op = ScalarOp::Cast;
};

/// Operand 0 where `condition` holds, else operand 1. Neither is read where it is not chosen.
struct Choose {
  Expr condition;
};

/// An integer operand that is checked against `bound` and then serves as an index.
struct Lookup {
  Expr bound;
  bool wraps = true;  ///< Whether a negative one counts from the end.
  /// What a RuntimeError says if it is out of range. With no message, that is an IndexError.
  std::string message = {};
};

/// One operand per lookup, then the source. In the source's index, lookup k is the index that
/// follows the loop's own by k.
struct Gather {
  std::vector<Lookup> lookups;
};

/// One operand, folded by Add, Mul, Min, Max, And or Or over the last `axes` axes of the loop.
struct Reduce {
  ScalarOp op = ScalarOp::Add;
  int axes = 1;
};

/// One operand, folded along `axis` with every partial result kept.
struct Scan {
  ScalarOp op = ScalarOp::Add;
  int axis = 0;
};

/// One operand per lookup, then the values. They go to `offset` in the result, which overwrites a
/// tensor, wherever `condition` holds. The offset uses lookups as Gather's source does.
struct Scatter {
  std::vector<Lookup> lookups;
  Expr offset;
  Expr condition = 1;
  std::optional<ScalarOp> combine = {};  ///< Add, Min, Max or, on a CPU, Mul with what is there.
};

/// A primitive that kernels are generated from. It runs over indices 0, 1, ... with the extents
/// `domain`, and has one result, whose axes are the first of them unless it is a Scatter.
struct Loop {
  using Form = std::variant<Fill, Map, Choose, Gather, Reduce, Scan, Scatter>;

  Form form;
  Exprs domain;
  std::vector<Exprs> indices;  ///< For each operand, the element that is read.

  template <typename F>
  const F* as() const {
    return std::get_if<F>(&form);
  }
  const std::vector<Lookup>& lookups() const;
};

/// Leaves its result's memory as it finds it.
struct Uninitialized {};

/// alpha * a @ b + beta * addend, of operands a, b and perhaps an addend, in layouts that a BLAS
/// takes.
struct Matmul {
  double alpha = 1;
  double beta = 1;
  runtime::Activation activation = runtime::Activation::None;
};

/// A convolution or attention op that the runtime calls without Python.
struct LibraryCall {
  struct Argument {
    /// An int is the position of an operand.
    std::variant<std::monostate, int, Scalar, std::vector<Scalar>> value;
    bool optional = false;
  };

  std::string op;
  std::string overload;
  std::vector<Argument> arguments;
  std::vector<int> integer_results;
  bool draws_seed = false;  ///< It only asks PyTorch's generator for the seed of generated kernels.
};

/// An op that PyTorch runs.
struct Fallback {
  bool is_library = false;  ///< Whether it is a matmul, convolution, attention or collective.
  bool aliases = false;     ///< Whether a result may share memory with an operand.
};

/// Its Scalar result is its operand's one element.
struct ReadScalar {};

/// Raises unless its Scalar operand is true.
struct Check {
  std::string message;
};

struct Node {
  using Op = std::variant<Loop, Uninitialized, Matmul, LibraryCall, Fallback, ReadScalar, Check,
                          UserKernel>;

  Op op;
  std::vector<Value> operands = {};
  std::vector<Value> results = {};  ///< A View here is the whole of a new tensor.
  int source = 0;                   ///< The call of the source graph that it came from.
  bool has_effect = false;          ///< Whether it must run even if its results are unused.

  const Loop* loop() const { return std::get_if<Loop>(&op); }
  const View& operand(int i) const { return std::get<View>(operands[i]); }
  const View& result(int i = 0) const { return std::get<View>(results[i]); }
};

/// Calls `visit` with each View among the values.
template <typename Values, typename Visit>
void for_each_view(Values& values, Visit&& visit) {
  for (auto& value : values) {
    if (auto* view = std::get_if<View>(&value)) visit(*view);
  }
}

struct Graph {
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;  ///< In the order in which they run.
  std::vector<Value> inputs;
  std::vector<Value> constants;
  std::vector<Value> outputs;
  int object_count = 0;
  std::vector<std::string> source_ops;  ///< The name of each source call.

  /// The whole of a new tensor.
  View add_tensor(Layout layout, Device device, std::optional<TensorId> overwrites = {});
  View whole(TensorId tensor) const { return {tensor, tensors[tensor].layout}; }
  /// The tensor at the start of the chain of overwrites that leads to `tensor`.
  TensorId memory_of(TensorId tensor) const;
};

/// For each tensor, the position of the node that makes it; -1 for an input or a constant.
std::vector<int> producers(const Graph& graph);

/// Checks that tensors are made before they are read, and not read once they are overwritten.
void verify(const Graph& graph);

std::ostream& operator<<(std::ostream& out, const Graph& graph);

}  // namespace tilefuse::graph
