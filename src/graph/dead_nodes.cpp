#include <algorithm>

#include "graph/passes.h"

namespace tilefuse::graph {

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> live(graph.tensors.size());
  std::vector<bool> live_objects(graph.object_count);
  const auto keep = [&](const std::vector<Value>& values) {
    for (const Value& value : values) {
      if (const auto* view = std::get_if<View>(&value)) live[view->tensor] = true;
      if (const auto* object = std::get_if<Object>(&value)) live_objects[object->index] = true;
    }
  };
  keep(graph.outputs);
  // The caller sees what happens to its own tensors.
  keep(graph.inputs);
  keep(graph.constants);
  const std::vector<bool> visible = live;

  const auto needed = [&](const Node& node, const Value& value) {
    if (const auto* object = std::get_if<Object>(&value)) return bool{live_objects[object->index]};
    // A symbol can be used by any expression.
    if (std::holds_alternative<Scalar>(value)) return true;
    const auto* view = std::get_if<View>(&value);
    if (view == nullptr) return false;
    const bool binds_sizes = std::holds_alternative<Fallback>(node.op) && has_symbols(view->layout);
    return live[view->tensor] || binds_sizes ||
           (graph.tensors[view->tensor].overwrites && visible[graph.memory_of(view->tensor)]);
  };

  std::vector<Node> kept;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    Node& node = graph.nodes[i];
    if (!node.has_effect &&
        std::ranges::none_of(node.results, [&](const Value& v) { return needed(node, v); })) {
      continue;
    }
    keep(node.operands);
    for_each_view(node.results, [&](const View& view) {
      if (const auto old = graph.tensors[view.tensor].overwrites) live[*old] = true;
    });
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

}  // namespace tilefuse::graph
