#include "fusion/facts.h"

#include <algorithm>

#include "graph/uses.h"

namespace tilefuse::fusion {
namespace {

using graph::View;

// Bounds the work that is repeated, and with it the growth of code when uses multiply.
constexpr int kMostCheapCost = 8;

int64_t likely_bytes(const graph::Layout& layout) {
  int64_t bytes = size_of(layout.dtype);
  for (int i = 0; i < layout.rank(); ++i) {
    if (layout.strides[i] != 0) bytes *= layout.sizes[i].hint();
  }
  return bytes;
}

void assess(const graph::Node& node, std::vector<Facts>& facts) {
  const graph::Loop& loop = *node.loop();
  const graph::Layout& layout = node.result().layout;
  Facts& own = facts[node.result().tensor];
  if (const auto* reduce = loop.as<graph::Reduce>()) {
    own.reduced_length = sym::product({loop.domain.end() - reduce->axes, loop.domain.end()});
    return;
  }
  if (loop.as<graph::Scan>() != nullptr || loop.as<graph::Scatter>() != nullptr) return;

  const auto* map = loop.as<graph::Map>();
  own.cost = map != nullptr ? info(map->op).cost : loop.as<graph::Fill>() != nullptr ? 0 : 1;
  bool follows_reduction = false;
  graph::for_each_view(node.operands, [&](const View& view) {
    const Facts& operand = facts[view.tensor];
    const int64_t loaded = likely_bytes(view.layout);
    own.cost += operand.cheap ? operand.cost : 0;
    own.bytes += operand.cheap ? std::min(operand.bytes, loaded) : loaded;
    if (!operand.reduced_length) return;
    follows_reduction = true;
    if (loaded / size_of(view.layout.dtype) == layout.numel().hint()) {
      own.reduced_length = operand.reduced_length;
    }
  });
  // The slack lets in a bias or a scale. Tiny tensors cost less to read than a kernel to launch.
  constexpr int64_t kTinyBytes = 256;
  own.cheap = !follows_reduction && own.cost <= kMostCheapCost &&
              own.bytes <= likely_bytes(layout) * 5 / 4 + kTinyBytes;
}

}  // namespace

std::vector<Facts> gather_facts(const graph::Graph& graph) {
  std::vector<Facts> facts(graph.tensors.size());
  const int count = static_cast<int>(graph.nodes.size());
  for (const graph::TensorId id : stored_tensors(graph)) facts[id].needed_at = count;

  for (int i = count; i-- > 0;) {
    const graph::Node& node = graph.nodes[i];
    graph::for_each_view(node.results, [&](const View& view) {
      if (const auto old = graph.tensors[view.tensor].overwrites) {
        facts[*old].needed_at = facts[*old].overwritten_at = i;
      }
    });
    if (node.loop() != nullptr) continue;
    graph::for_each_view(node.operands, [&](const View& v) { facts[v.tensor].needed_at = i; });
  }

  for (const graph::Node& node : graph.nodes) {
    if (node.loop() != nullptr) assess(node, facts);
    if (!ties_memories(node)) continue;
    // Its results change when its operands do. One node earlier rules out sharing that kernel.
    graph::for_each_view(node.operands, [&](const View& operand) {
      const int changed = facts[operand.tensor].overwritten_at;
      if (changed == Facts::kNever) return;
      graph::for_each_view(node.results, [&](const View& result) {
        int& own = facts[result.tensor].overwritten_at;
        if (!graph.tensors[result.tensor].overwrites) own = std::min(own, changed - 1);
      });
    });
  }
  return facts;
}

}  // namespace tilefuse::fusion
