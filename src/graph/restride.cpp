#include "graph/restride.h"

#include "symbolic/analysis.h"

namespace tilefuse::graph {

std::optional<Layout> restride(const Layout& view, const Layout& from, const Layout& to) {
  if (same_places(view, from)) return to;
  const auto element = locate(view, from);
  if (!element) return std::nullopt;
  const Expr offset = to.offset_of(*element);
  const sym::LinearForm form = sym::linear_form(offset);
  const Exprs index = sym::indices(view.sizes);
  Layout moved = view;
  moved.offset = form.base;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.sizes[axis] != 1) moved.strides[axis] = form.stride_of(index[axis]);
  }
  return moved.offset_of(index) == offset ? std::optional(moved) : std::nullopt;
}

std::vector<Uses> find_uses(const Graph& graph) {
  std::vector<Uses> uses(graph.tensors.size());
  for (int i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const auto* fallback = std::get_if<Fallback>(&node.op);
    const bool aliases = fallback != nullptr && fallback->aliases;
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

}  // namespace tilefuse::graph
