#include <algorithm>
#include <array>

#include "graph/passes.h"
#include "graph/uses.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

// These let neighbouring heads of the query share one of the key and the value.
constexpr auto kGroupsHeads = std::to_array<std::string_view>({
    "aten::_scaled_dot_product_flash_attention_for_cpu",
    "aten::_scaled_dot_product_flash_attention",
    "aten::_scaled_dot_product_cudnn_attention",
});

// If `heads` is a copy that repeats each head of another view, that view.
std::optional<View> unrepeated(const Graph& graph, const std::vector<int>& producer,
                               const View& heads) {
  enum : uint8_t { kBatch, kHead, kRepeat, kPosition, kFeature, kRank };
  if (producer[heads.tensor] < 0 || heads.layout.rank() != kRank - 1) return std::nullopt;
  const Node& copy = graph.nodes[producer[heads.tensor]];
  const Map* map = copy.loop() != nullptr ? copy.loop()->as<Map>() : nullptr;
  if (map == nullptr || map->op != ScalarOp::Cast || copy.result().layout.rank() != kRank) {
    return std::nullopt;
  }
  const Layout& repeated = copy.result().layout;
  View source = copy.operand(0);
  Layout& layout = source.layout;
  if (layout.dtype != repeated.dtype || layout.sizes != repeated.sizes ||
      copy.loop()->indices[0] != sym::indices(repeated.sizes) || layout.strides[kRepeat] != 0 ||
      layout.strides[kFeature] != 1 ||
      repeated.strides[kHead] != repeated.strides[kRepeat] * repeated.sizes[kRepeat]) {
    return std::nullopt;
  }
  Layout joined = repeated;
  joined.sizes[kRepeat] *= joined.sizes[kHead];
  joined.sizes.erase(joined.sizes.begin() + kHead);
  joined.strides.erase(joined.strides.begin() + kHead);
  if (!same_places(joined, heads.layout)) return std::nullopt;

  layout.sizes.erase(layout.sizes.begin() + kRepeat);
  layout.strides.erase(layout.strides.begin() + kRepeat);
  if (graph.tensors[source.tensor].device.is_cpu()) return source;
  // A GPU's libraries load 16 bytes at a time, which the copy was aligned for.
  const auto is_aligned = [&](const Expr& elements) {
    return sym::mod(elements * size_of(layout.dtype), 16) == 0;
  };
  const bool fits = is_aligned(layout.offset) &&
                    std::all_of(layout.strides.begin(), layout.strides.end() - 1, is_aligned);
  return fits ? std::optional(source) : std::nullopt;
}

}  // namespace

void share_attention_heads(Graph& graph) {
  const std::vector<int> producer = producers(graph);
  const bool has_aliases = ties_memories(graph);
  std::vector<bool> is_overwritten(graph.tensors.size());
  bool any_is_overwritten = false;
  for (Node& node : graph.nodes) {
    for_each_view(node.results, [&](const View& view) {
      if (const auto old = graph.tensors[view.tensor].overwrites) {
        is_overwritten[*old] = any_is_overwritten = true;
      }
    });
    // A write can also reach tensors that a fallback has tied to the one that is written.
    if (has_aliases && any_is_overwritten) return;
    const auto* call = std::get_if<LibraryCall>(&node.op);
    if (call == nullptr || std::ranges::count(kGroupsHeads, call->op) == 0) continue;
    const auto key = unrepeated(graph, producer, node.operand(1));
    const auto value = unrepeated(graph, producer, node.operand(2));
    if (!key || !value || key->layout.sizes[1] != value->layout.sizes[1] ||
        is_overwritten[key->tensor] || is_overwritten[value->tensor]) {
      continue;
    }
    node.operands[1] = *key;
    node.operands[2] = *value;
  }
}

}  // namespace tilefuse::graph
