#pragma once

#include <list>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "fusion/fuse.h"
#include "splice/kernel.h"

namespace tilefuse::splice {

/// Tasks that run back to back, or one kernel in their place.
struct Unit {
  std::vector<fusion::Task> tasks;
  std::optional<Kernel> fused;
  std::vector<std::string> unfused;  ///< Why each neighbour was left out.

  // What the tasks do, which is all that the kernel does. To overwrite a tensor is to read it.
  std::set<TensorId> reads;
  std::set<TensorId> writes;
  // The same, with one name for all tensors that may share memory.
  std::set<TensorId> memory_read;
  std::set<TensorId> memory_written;
  bool holds_back = false;  ///< Whether nothing that comes later may overtake it.
  bool is_barrier = false;  ///< Whether it may not overtake anything either.
};

/// The order in which units run, and how far it may change.
class Order {
 public:
  using Position = std::list<Unit>::iterator;

  Order(const graph::Graph& graph, std::vector<fusion::Task> tasks);

  std::list<Unit>& units() { return units_; }

  /// The units that write what this one reads, nearest first, and those that read what it writes.
  std::vector<Position> producers(Position unit);
  std::vector<Position> consumers(Position unit);

  /// The units between the two that must stay after `first`. Refuses if `second` needs one.
  std::vector<Position> followers(Position first, Position second) const;
  /// The memories that the two write, and whose contents matter once both have run.
  /// Refuses if it is not known which memories they use.
  std::set<TensorId> wanted(Position first, Position second) const;
  /// Makes one unit of two, in the place of the second.
  Position merge(Position first, Position second);

 private:
  const graph::Graph& graph_;
  std::list<Unit> units_;
  std::set<TensorId> stored_;
  std::set<TensorId> borrowed_;  // The memories of inputs and constants.
  std::set<TensorId> aliased_;   // Memories that may be one another.
};

}  // namespace tilefuse::splice
