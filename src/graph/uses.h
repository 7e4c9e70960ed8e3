#pragma once

#include <set>
#include <vector>

#include "graph/graph.h"

/// Who can see a tensor's memory, which a pass must know before it moves or changes anything.
namespace tilefuse::graph {

/// Whether it is a fallback whose results may share memory with its operands, so that an update of
/// one reaches the other.
bool ties_memories(const Node& node);
/// Whether any node does.
bool ties_memories(const Graph& graph);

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

/// The tensors that no fusion may keep out of memory: those returned, and those marked `is_stored`.
std::set<TensorId> stored_tensors(const Graph& graph);

}  // namespace tilefuse::graph
