#include "graph/uses.h"

#include <algorithm>

namespace tilefuse::graph {

bool ties_memories(const Node& node) {
  const auto* fallback = std::get_if<Fallback>(&node.op);
  return fallback != nullptr && fallback->aliases;
}

bool ties_memories(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return ties_memories(node); });
}

std::vector<Uses> find_uses(const Graph& graph) {
  std::vector<Uses> uses(graph.tensors.size());
  for (int i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const bool aliases = ties_memories(node);
    for (int k = 0; k < node.operands.size(); ++k) {
      if (const auto* view = std::get_if<View>(&node.operands[k])) {
        uses[view->tensor].reads.push_back({i, k});
        uses[view->tensor].aliased |= aliases;
      }
    }
    for_each_view(node.results, [&](const View& view) {
      uses[view.tensor].aliased = aliases;
      if (const auto old = graph.tensors[view.tensor].overwrites) {
        uses[*old].overwritten = true;
        uses[view.tensor].aliased |= uses[*old].aliased;
      }
    });
  }
  for_each_view(graph.outputs, [&](const View& view) { uses[view.tensor].returned = true; });
  return uses;
}

std::set<TensorId> stored_tensors(const Graph& graph) {
  std::set<TensorId> stored;
  for_each_view(graph.outputs, [&](const View& view) { stored.insert(view.tensor); });
  for (TensorId id = 0; id < graph.tensors.size(); ++id) {
    if (graph.tensors[id].is_stored) stored.insert(id);
  }
  return stored;
}

}  // namespace tilefuse::graph
