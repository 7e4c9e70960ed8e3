#include <map>
#include <numeric>

#include "graph/passes.h"
#include "graph/uses.h"
#include "graph/view_key.h"

namespace tilefuse::graph {
namespace {

// What sets an elementwise loop apart from others of its form.
std::optional<Exprs> details(const Loop& loop) {
  if (const auto* fill = loop.as<Fill>()) {
    return Exprs{fill->value.value, static_cast<int>(fill->value.type)};
  }
  if (const auto* map = loop.as<Map>()) return Exprs{static_cast<int>(map->op)};
  if (const auto* choose = loop.as<Choose>()) return Exprs{choose->condition};
  return std::nullopt;
}

// For each tensor, the first one that is computed in the same way from the same tensors.
std::vector<TensorId> first_equals(const Graph& graph) {
  std::vector<TensorId> first(graph.tensors.size());
  std::iota(first.begin(), first.end(), 0);
  std::map<Exprs, TensorId> known;
  for (const Node& node : graph.nodes) {
    auto key = node.loop() != nullptr ? details(*node.loop()) : std::nullopt;
    if (!key) continue;
    const TensorId result = node.result().tensor;
    const Device device = graph.tensors[result].device;
    key->insert(key->begin(),
                {static_cast<int>(node.loop()->form.index()), device.is_cpu() ? -1 : device.index});
    const auto append = [&](const Exprs& more) {
      key->insert(key->end(), more.begin(), more.end());
    };
    append(key_of({.layout = node.result().layout}));
    for (int k = 0; k < node.operands.size(); ++k) {
      append(key_of({first[node.operand(k).tensor], node.operand(k).layout}));
      append(node.loop()->indices[k]);
    }
    first[result] = known.try_emplace(std::move(*key), result).first->second;
  }
  return first;
}

}  // namespace

void share_library_operands(Graph& graph) {
  const std::vector<TensorId> first = first_equals(graph);
  std::vector<bool> overwritten(graph.tensors.size());
  for (const Tensor& tensor : graph.tensors) {
    if (tensor.overwrites) overwritten[*tensor.overwrites] = true;
  }
  std::map<TensorId, TensorId> in_memory;  // By first equal.
  bool tied = false;
  bool written = false;
  for (Node& node : graph.nodes) {
    // A write can also reach tensors that a fallback has tied to the one that is written.
    for_each_view(node.results, [&](const View& view) {
      if (graph.tensors[view.tensor].overwrites) written = true;
    });
    tied |= ties_memories(node);
    if (tied && written) return;
    if (!std::holds_alternative<Matmul>(node.op) && !std::holds_alternative<LibraryCall>(node.op)) {
      continue;
    }
    for_each_view(node.operands, [&](View& view) {
      if (overwritten[view.tensor]) return;
      view.tensor = in_memory.try_emplace(first[view.tensor], view.tensor).first->second;
    });
  }
}

}  // namespace tilefuse::graph
