#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace tilefuse::fusion {

/// What grouping needs to know about a tensor before it has placed the tensor's producers.
struct Facts {
  static constexpr int kNever = std::numeric_limits<int>::max();

  /// The first node that needs it in memory whatever is fused. The outputs count as one more node.
  int needed_at = kNever;
  /// The first node that may change its memory.
  int overwritten_at = kNever;
  /// Whether computing an element again, from what would be in memory anyway, is no dearer than
  /// loading it. Then `cost` counts the operations, and `bytes` the memory read for all elements.
  bool cheap = false;
  int cost = 0;
  int64_t bytes = 0;
  /// If it is a reduction's result or a function of such results, the length of that reduction.
  std::optional<sym::Expr> reduced_length;
};

/// One entry per tensor.
std::vector<Facts> gather_facts(const graph::Graph& graph);

}  // namespace tilefuse::fusion
