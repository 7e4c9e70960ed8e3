#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "fusion/nest.h"
#include "schedule/non_finite.h"
#include "schedule/schedule.h"
#include "support/error.h"
#include "tile/builder.h"

namespace tilefuse::schedule {

/// Writes a Nest's statements as tile ops, each when it is first asked for. A schedule derives from
/// this, gives the indices their values, and says how memory is reached and how tiles are folded.
class Emitter {
 public:
  virtual ~Emitter() = default;

 protected:
  Emitter(const graph::Graph& graph, const fusion::Nest& nest, tile::Builder& builder,
          tile::Scalar index_type);

  /// Pointers to the elements at `offset` from `base`.
  virtual tile::Value address(tile::Value base, const sym::Expr& offset);
  /// Which lanes of a value that varies along these axes are points of the nest. Null means all.
  virtual tile::Value in_bounds(const std::vector<int>& axes) = 0;
  /// Folds `terms` into memory. Unless a schedule keeps such writes apart, they must be atomic.
  virtual void combine_into(tile::Value to, tile::Value terms, tile::Value mask, graph::ScalarOp op,
                            DType dtype);
  /// The value of a Reduce or a Scan statement.
  virtual tile::Value fold(int statement) = 0;

  tile::Builder& b() { return *scope_.builder; }
  const fusion::Nest& nest() const { return nest_; }
  const std::vector<Argument>& arguments() const { return arguments_; }
  tile::Scalar index_type() const { return index_type_; }

  void bind(int index, tile::Value value) { scope_.indices[index] = value; }
  tile::Value position_of(int index) const { return scope_.indices.at(index); }
  void define(int statement, tile::Value value) { scope_.values[statement] = value; }
  /// Runs `body` with ops going to `builder`, and then forgets the values that it made.
  void nested(tile::Builder& builder, const std::function<void()>& body);
  /// Where a Load or a Store goes at the point of the nest that `move` binds the indices to. Its
  /// `lookups` are made again for that point, and raise nothing.
  tile::Value pointer_elsewhere(int access, const std::vector<int>& lookups,
                                const std::function<void()>& move);

  /// From now on, the NaN checks of a scope wait for its end, and are made together.
  void hold_watches() { holds_watches_ = true; }
  /// Ends the outermost scope. `nested` does this for the others.
  void emit_held_watches();

  tile::Value value(int statement);
  tile::Value pointer(graph::TensorId tensor, DType dtype, const sym::Expr& offset);
  tile::Value index(const sym::Expr& expr) { return integer(expr, /*as_data=*/false); }
  /// Null if it always holds.
  tile::Value truth(const sym::Expr& condition);
  /// The ids of the axes that a statement's value varies along.
  const std::vector<int>& axes_of(int statement) const { return varies_[statement]; }
  const std::vector<int>& needs(int statement) const { return needs_[statement]; }
  /// What a Reduce or a Scan statement folds with.
  graph::ScalarOp op_of(int statement) const;
  /// The body of a tile Reduce or Scan.
  static tile::Builder::Body combiner(graph::ScalarOp op, DType dtype);
  /// Either may be null, for "true".
  tile::Value both(tile::Value a, tile::Value c);

 private:
  struct Scope {
    tile::Builder* builder = nullptr;
    std::vector<tile::Value> values;
    std::map<int, tile::Value> indices;
    std::unordered_map<sym::Expr, tile::Value> sizes;
    std::unordered_map<sym::Expr, tile::Value> data;
    std::unordered_map<sym::Expr, tile::Value> truths;
    std::vector<Stored> watches;
    bool raises = true;
  };

  tile::Value parameter(const Argument& argument, const tile::Type& type);

  // In index_arithmetic.cpp.
  tile::Value integer(const sym::Expr& expr, bool as_data);
  tile::Value integer(const sym::Atom& atom, bool as_data);
  tile::Value test(const sym::Atom& atom, bool negated, bool as_data);
  tile::Value resize(tile::Value value, tile::Scalar to);

  tile::Value emit(int statement);
  tile::Value evaluate(const graph::Scalar& number, DType dtype);
  tile::Value load(int statement, const fusion::Load& op);
  tile::Value apply(int statement, const fusion::Apply& op);
  tile::Value resolve(int statement, const fusion::Resolve& op);
  void store(int statement, const fusion::Store& op);
  void watch(const fusion::Store& op, Stored stored);
  void require(int statement, tile::Value holds, const sym::Expr& where, ErrorKind kind,
               const std::string& message);

  const graph::Graph& graph_;
  const fusion::Nest& nest_;
  tile::Scalar index_type_;
  std::vector<std::vector<int>> needs_;
  std::vector<std::vector<int>> varies_;
  std::vector<Argument> arguments_;
  std::vector<tile::Value> parameters_;
  Scope scope_;
  bool holds_watches_ = false;
};

}  // namespace tilefuse::schedule
