#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/builder.h"
#include "graph/source.h"

namespace tilefuse::graph {

/// Thrown by a lowering that does not handle the call it was given. The op then falls back.
struct Declined {
  std::string reason;
};

inline void decline_if(bool condition, std::string_view reason) {
  if (condition) throw Declined{std::string(reason)};
}

/// One argument of the call that is being lowered. An accessor declines the call if the argument
/// is not what it expects.
class Arg {
 public:
  Arg(const class Call& call, const source::Argument& argument)
      : call_(&call), argument_(&argument) {}

  bool is_none() const;
  bool is_tensor() const;
  bool is_list() const;
  /// Whether it is a literal number equal to `number`.
  bool is(double number) const;

  /// A tensor, or a number as a tensor of rank 0 of the widest type of its kind.
  Val tensor() const;
  /// As `tensor`, but on whichever device it is.
  Val tensor_in_place() const;
  /// A tensor or a number, converted to `dtype`.
  Val to(DType dtype) const;
  /// As eager converts an operand of an op that computes in `dtype`, then in its math type.
  Val math(DType dtype) const;
  /// A tensor's offset in eager's storage, as it was when the graph was traced.
  Expr storage_offset() const;

  Scalar scalar() const;
  Expr size() const;
  int64_t integer() const;
  double real() const;
  double real_or(double otherwise) const { return is_none() ? otherwise : real(); }
  bool flag() const { return integer() != 0; }
  /// An axis of a tensor of this rank, with a negative one counted from the end.
  int axis(int rank) const;
  const std::string& text() const;
  DType dtype() const;

  /// A lone value counts as a list of one.
  std::vector<Arg> list() const;
  Exprs sizes() const;
  std::vector<int64_t> integers() const;
  /// None and an empty list mean every axis.
  std::vector<int> axes(int rank) const;

 private:
  const Value* value() const;

  const Call* call_;
  const source::Argument* argument_;
};

struct Results;

/// The call that is being lowered.
class Call {
 public:
  Call(Builder& builder, const source::Graph& graph, const source::Call& call,
       const std::vector<Value>& values, Device device)
      : b(builder), graph_(graph), call_(call), values_(values), device_(device) {}

  Builder& b;

  const source::Op& op() const { return graph_.ops[call_.op]; }
  Device device() const { return device_; }
  /// Whether the user has asked PyTorch for the same bits from every run.
  bool deterministic() const { return graph_.deterministic; }
  int argument_count() const { return static_cast<int>(call_.arguments.size()); }
  Arg operator[](int position) const { return {*this, call_.arguments[position]}; }
  /// None, if this overload has no parameter of that name.
  Arg operator[](std::string_view name) const;

  int result_count() const { return static_cast<int>(call_.results.size()); }
  const source::ValueType& result_type(int i) const;
  /// Eager's layout of a tensor result.
  Layout result(int i = 0) const;
  DType dtype(int i = 0) const { return result(i).dtype; }

  /// For an op on lists, lowers the call on item i of each list that gives result i.
  Results lower_item(int i, const std::function<Results(const Call&)>& lowering) const;

 private:
  friend class Arg;

  const source::Graph& graph_;
  const source::Call& call_;
  const std::vector<Value>& values_;
  Device device_;
};

/// The type that eager promotes these tensors and numbers to.
DType common_type(std::initializer_list<Arg> arguments);

/// What a lowering returns: one value per result. A tensor is then broadcast, cast and laid out as
/// eager's result is, and axes of length 1 may be missing or extra.
struct Results {
  Results() = default;
  Results(const Val& only) : values{only.view} {}
  Results(std::initializer_list<Val> tensors);

  void add(const Val& tensor) { values.emplace_back(tensor.view); }

  std::vector<Value> values;
};

using Lowering = std::function<Results(const Call&)>;

class Registry {
 public:
  /// A name such as "aten.add" stands for every overload that has no entry such as
  /// "aten.add.Tensor".
  void add(std::initializer_list<std::string_view> names, const Lowering& lowering);
  void add(std::string_view name, const Lowering& lowering) { add({name}, lowering); }
  const Lowering* find(const std::string& name) const;
  std::vector<std::string> names() const;

 private:
  std::unordered_map<std::string, Lowering> lowerings_;
};

}  // namespace tilefuse::graph
