#pragma once

#include <iosfwd>
#include <optional>
#include <variant>
#include <vector>

#include "graph/graph.h"

namespace tilefuse::fusion {

using graph::ScalarOp;
using graph::TensorId;
using sym::Expr;
using sym::Exprs;

/// One loop of a Nest.
struct Axis {
  int id = 0;
  Expr extent;
  bool reduced = false;

  Expr index() const { return Expr::index(id, extent); }
};

// The statements of a Nest. Offsets count elements of the statement's type from the start of a
// tensor. Where a `condition` is false, memory is left alone and the value is arbitrary.

/// A number that is computed from sizes and indices, cast to the statement's type.
struct Evaluate {
  graph::Scalar value;
};

struct Load {
  TensorId tensor = 0;
  Expr offset;
  Expr condition;
};

struct Apply {
  ScalarOp op = ScalarOp::Cast;
  Expr condition;  ///< Where it may raise.
};

struct Choose {
  Expr condition;
};

/// Checks its operand, which later expressions then use as the index `id`.
struct Resolve {
  int id = 0;
  graph::Lookup lookup;
  Expr condition;
};

/// Folds its operand over all the reduced axes.
struct Reduce {
  ScalarOp op = ScalarOp::Add;
};

/// Folds its operand along the one reduced axis.
struct Scan {
  ScalarOp op = ScalarOp::Add;
};

/// Where a kernel counts the NaNs and infinities among the values of a Store.
struct Watch {
  TensorId findings = 0;
  int position = 0;
  bool ignores_infinity = false;
  bool only = false;  ///< Whether the values are counted and not stored.
};

struct Store {
  TensorId tensor = 0;
  Expr offset;
  Expr condition;
  std::optional<ScalarOp> combine = {};  ///< With what is there, once for each point.
  std::optional<Watch> watch = {};
  /// Whether it stores the sum over a band of rows, to which `offset` gives one place.
  bool sums_band = false;
};

struct Statement {
  std::variant<Evaluate, Load, Apply, Choose, Resolve, Reduce, Scan, Store> op;
  DType dtype = DType::F32;
  std::vector<int> operands = {};  ///< Earlier statements.

  template <typename Op>
  const Op* as() const {
    return std::get_if<Op>(&op);
  }
};

/// What a fused group computes, for no target in particular: straight-line code for one point of a
/// box of indices. Points that differ on an axis that is not reduced are independent.
struct Nest {
  Device device;
  std::vector<Axis> axes;  ///< Outermost first, the reduced ones last.
  std::vector<Statement> body;
  /// The sizes of everything that was indexed, fused away or not. Index arithmetic stays below
  /// them.
  Exprs spans;
  /// If it is not 0, there is an axis of rows and a reduced one, and this many rows make a band.
  Expr band = 0;

  /// The number of points along the reduced axes, or along the others.
  Expr extent(bool reduced) const;
};

/// Calls `visit` with each expression in a statement.
template <typename S, typename Visit>
void for_each_expr(S& statement, Visit&& visit) {
  std::visit(
      [&](auto& op) {
        if constexpr (requires { op.value; }) visit(op.value.value);
        if constexpr (requires { op.offset; }) visit(op.offset);
        if constexpr (requires { op.condition; }) visit(op.condition);
      },
      statement.op);
}

/// The offset of a Load or a Store. Else null.
const Expr* offset_of(const Statement& statement);

/// For each statement, the earlier ones that it needs: its operands, and the Resolves of the
/// indices in its expressions.
std::vector<std::vector<int>> dependencies(const Nest& nest);

/// Splits axes to get rid of divisions, orders them as memory is ordered, and joins those that can
/// run as one.
void simplify_loops(Nest& nest);

std::ostream& operator<<(std::ostream& out, const Nest& nest);

}  // namespace tilefuse::fusion
