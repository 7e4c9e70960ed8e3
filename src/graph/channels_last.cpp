// A tensor is never changed under its readers. It gets a twin in the new layout, which its producer
// writes, and is itself a copy of that twin. Readers that can take the twin do, and the copy stays
// only for the others: outputs, fallbacks, users' kernels and matmuls.

#include <algorithm>
#include <map>
#include <utility>

#include "graph/builder.h"
#include "graph/convolution.h"
#include "graph/passes.h"
#include "graph/restride.h"
#include "graph/uses.h"

namespace tilefuse::graph {
namespace {

/// Whether it repeats its elements along an axis.
bool is_stretched(const Layout& layout) {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] == 0 && layout.sizes[axis] != 1) return true;
  }
  return false;
}

class Turner {
 public:
  Turner(Graph& graph, std::vector<bool> chosen, std::vector<Uses> uses)
      : graph_(graph),
        chosen_(std::move(chosen)),
        uses_(std::move(uses)),
        nodes_(std::exchange(graph.nodes, {})) {}

  void run() {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      Node node = std::move(nodes_[i]);
      if (chosen_[i]) {
        turn_convolution(std::move(node));
      } else if (node.loop() != nullptr) {
        turn_loop(std::move(node));
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
  }

 private:
  /// Returns whether the view now is one of a twin.
  bool redirect(View& view) const {
    const auto twin = twins_.find(view.tensor);
    if (twin == twins_.end()) return false;
    auto moved = restride(view.layout, graph_.tensors[view.tensor].layout, twin->second.layout);
    if (moved) view = {twin->second.tensor, std::move(*moved)};
    return moved.has_value();
  }

  void begin(const Node& node, const View& view) {
    b_.begin(node.source, graph_.tensors[view.tensor].device);
  }

  /// Adds the node, with a twin for each result that `layout_of` gives a layout.
  void add(Node node, const std::function<std::optional<Layout>(const Layout&)>& layout_of) {
    std::vector<View> originals;
    for_each_view(node.results, [&](View& view) {
      if (const auto layout = layout_of(view.layout)) {
        originals.push_back(view);
        view = twins_[originals.back().tensor] = b_.add_tensor(*layout).view;
        std::swap(graph_.tensors[view.tensor].result_of,
                  graph_.tensors[originals.back().tensor].result_of);
      }
    });
    graph_.nodes.push_back(std::move(node));
    for (const View& original : originals) {
      b_.copy_into(b_.val(twins_.at(original.tensor)), original);
    }
  }

  void turn_convolution(Node node) {
    const int rank = node.operand(0).layout.rank();
    begin(node, node.operand(0));
    for_each_view(node.operands, [&](View& view) {
      if (view.layout.rank() == rank) view = as_channels_last(view);
    });
    add(std::move(node), [&](const Layout& old) {
      return old.rank() == rank ? std::optional(channels_last(old.dtype, old.sizes)) : std::nullopt;
    });
  }

  View as_channels_last(View view) {
    redirect(view);
    const Layout& layout = view.layout;
    Layout wanted = channels_last(layout.dtype, layout.sizes);
    wanted.offset = layout.offset;
    // The library goes by the strides of axes of length 1 too.
    if (same_places(layout, wanted)) return {view.tensor, wanted};
    const bool is_whole = same_places(layout, graph_.tensors[view.tensor].layout);
    View copy = b_.copy(b_.val(view), wanted).view;
    if (is_whole) twins_[view.tensor] = copy;
    return copy;
  }

  void turn_loop(Node node) {
    const auto [result, old] = node.result();
    std::optional<Layout> followed;
    for_each_view(node.operands, [&](View& view) {
      if (redirect(view) && !followed && view.layout.rank() == old.rank() &&
          !is_stretched(view.layout)) {
        followed = dense(old.dtype, old.sizes, likely_order(view.layout));
      }
    });
    if (followed && (node.loop()->as<Scatter>() != nullptr || same_places(*followed, old) ||
                     !has_taker(result, *followed))) {
      followed.reset();
    }
    begin(node, node.result());
    add(std::move(node), [&](const Layout&) { return followed; });
  }

  /// Whether any reader would take a twin with this layout.
  bool has_taker(TensorId tensor, const Layout& twin) const {
    return !uses_[tensor].aliased &&
           std::ranges::any_of(uses_[tensor].reads, [&](const Uses::Read& read) {
             const Node& reader = nodes_[read.node];
             return (chosen_[read.node] || reader.loop() != nullptr) &&
                    restride(reader.operand(read.operand).layout, graph_.tensors[tensor].layout,
                             twin);
           });
  }

  Graph& graph_;
  std::vector<bool> chosen_;  // By node.
  std::vector<Uses> uses_;
  std::vector<Node> nodes_;
  std::map<TensorId, View> twins_;
  Builder b_{graph_};
};

bool can_turn(const Node& node, const std::vector<Uses>& uses) {
  if (!is_convolution(node) && !is_convolution_backward(node)) return false;
  const int rank = node.operand(0).layout.rank();
  bool possible = rank == 4 || rank == 5;
  for (const auto* values : {&node.operands, &node.results}) {
    for_each_view(*values, [&](const View& view) {
      possible &= !uses[view.tensor].aliased && !view.layout.is_empty();
    });
  }
  return possible;
}

}  // namespace

void use_channels_last(Graph& graph, const std::function<bool(const Node&)>& prefers) {
  std::vector<Uses> uses = find_uses(graph);
  std::vector<bool> chosen;
  chosen.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) chosen.push_back(can_turn(node, uses) && prefers(node));
  if (std::ranges::count(chosen, true) == 0) return;
  Turner(graph, std::move(chosen), std::move(uses)).run();
  remove_dead_nodes(graph);
  elide_copies(graph);
}

}  // namespace tilefuse::graph
