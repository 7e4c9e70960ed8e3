#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

/// What it takes to move a tensor's elements to other places in memory.
namespace tilefuse::graph {

/// The view that reads from `to` what `view` reads from `from`, if strides can say that. `from` and
/// `to` have the same sizes.
std::optional<Layout> restride(const Layout& view, const Layout& from, const Layout& to);

struct Uses {
  struct Read {
    int node = 0;
    int operand = 0;
  };

  std::vector<Read> reads;
  bool returned = false;
  bool overwritten = false;
  bool aliased = false;  ///< A fallback may have tied another tensor to its memory.

  /// Whether `reads` is all that can tell where its elements are.
  bool only_read() const { return !returned && !overwritten && !aliased; }
};

/// One entry per tensor.
std::vector<Uses> find_uses(const Graph& graph);

}  // namespace tilefuse::graph
