#pragma once

#include <map>
#include <optional>
#include <vector>

#include "splice/kernel.h"
#include "tile/effects.h"

namespace tilefuse::splice {

// The ids of a kernel's variables, far from those of any Nest.
constexpr int kFirstProgram = 1 << 20;             ///< One per axis of the grid.
constexpr int kFirstLane = kFirstProgram + 3;      ///< One per axis of a tile.
constexpr int kFirstCoordinate = kFirstLane + 64;  ///< See Chart.
constexpr int kFirstTrip = 1 << 21;                ///< Plus the id of a loop's counter.

/// When an op runs: at each point of a box of variables where some conditions hold.
struct Domain {
  struct Loop {
    tile::Value counter;
    tile::Value lower;
    tile::Value step;
  };

  std::vector<Axis> variables;  ///< Programs, trips of loops, and then lanes.
  std::vector<Loop> loops;
  Exprs conditions;  ///< Each is 0 or more.
  /// If not, the op may be left out at some of those points, or run there several times.
  bool is_exact = true;
};

/// A Load or a Store, with its address as a function of its variables.
struct Access {
  const tile::Op* op = nullptr;
  const tile::Block* block = nullptr;
  int order = 0;  ///< In the function's text.
  TensorId tensor = 0;
  tile::Type type;  ///< Of what is loaded or stored.
  Expr offset;      ///< In such elements, from the start of the tensor.
  Domain domain;

  bool is_store() const { return op->kind == tile::OpKind::Store; }
  int bytes() const { return (bit_width(type.scalar) + 7) / 8; }
};

/// Whether both are made in the same lanes, in each pass through one block.
bool coincide(const Access& a, const Access& b);

/// Follows a body's integers, pointers and masks back to its variables, as far as it is asked to.
/// What that takes for granted, such as that no integer wraps, goes to `premises`.
class Tracer {
 public:
  /// It refers to the body's ops, and is of no use once they change.
  Tracer(const graph::Graph& graph, const Kernel& kernel, int config, Premises& premises);

  /// All accesses of a memory, in order. Refuses unless each is a plain one that can be followed.
  std::vector<Access> accesses(TensorId memory);
  /// Its lanes are those of the value's own type.
  std::optional<Expr> integer(tile::Value value);
  /// Null for a block's argument.
  const tile::Op* definition(tile::Value value) const { return definitions_[value.id]; }

 private:
  struct Place {
    const tile::Op* parent = nullptr;
    const tile::Block* block = nullptr;
    int order = 0;
  };

  /// An integer, or an offset from a parameter. The kernel's own agrees with it in all its bits.
  struct Traced {
    Expr value;
    int param = -1;
  };

  struct Mask {
    Exprs conditions;
    bool is_exact = true;
  };

  void survey(const tile::Op* parent, const tile::Region& region);
  Access access(const tile::Op& op);
  Domain domain(const tile::Op& op);
  Axis program(int axis);
  bool enter_loop(const tile::Op& loop, Domain& domain);

  std::optional<Traced> trace(tile::Value value);
  std::optional<Traced> trace_argument(tile::Value value);
  std::optional<Traced> trace_carried(const tile::Op& loop, size_t position);
  std::optional<Traced> trace_result(const tile::Op& op);
  std::optional<Expr> trace_arithmetic(const tile::Op& op);
  std::optional<Expr> divide(const tile::Op& op, bool for_quotient);
  /// The value as a signed number, which it is only if it has not wrapped.
  std::optional<Expr> observe(tile::Value value);
  std::optional<Expr> observe_at_least(const tile::Op& user, tile::Value value, int64_t least);
  Expr relaid(const tile::Op& op, const Expr& expr) const;

  Mask mask(tile::Value value, bool holds = true);
  Mask compare(const tile::Op& op, bool holds);

  const graph::Graph& graph_;
  const Kernel& kernel_;
  int config_;
  const Kernel::Body& body_;
  const tile::Function& function_;
  Premises& premises_;
  tile::Effects effects_;
  std::vector<const tile::Op*> definitions_;  // By value.
  std::vector<const tile::Op*> owners_;       // By value, for the arguments of regions.
  std::map<const tile::Op*, Place> places_;
  std::map<int, std::optional<Traced>> traced_;
  std::map<std::pair<int, bool>, Mask> masks_;
};

}  // namespace tilefuse::splice
