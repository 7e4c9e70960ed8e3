#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "graph/builder.h"
#include "graph/freeze.h"
#include "graph/restride.h"
#include "graph/uses.h"
#include "graph/view_key.h"

namespace tilefuse::graph {
namespace {

/// Each part of a merged result starts at a multiple of this, which keeps its rows aligned.
constexpr int64_t kColumnMultiple = 8;

/// Whether the node runs as well on a matrix whose rows lie further apart.
bool takes_any_pitch(const Node& node) {
  const auto* call = std::get_if<LibraryCall>(&node.op);
  return node.loop() != nullptr || std::holds_alternative<Matmul>(node.op) ||
         (call != nullptr && call->op.starts_with("aten::_scaled_dot_product"));
}

/// Matrices of equal height, side by side.
Val join_columns(Builder& b, const std::vector<Val>& parts) {
  Val joined = parts.front();
  for (size_t i = 1; i < parts.size(); ++i) {
    const Expr width = joined.size(1);
    joined = b.overlay(
        joined, {joined.size(0), width + parts[i].size(1)}, std::identity{},
        [&](const Exprs& at) { return sym::less(at[1], width); }, parts[i],
        [&](const Exprs& at) { return Exprs{at[0], at[1] - width}; });
  }
  return joined;
}

class Merger {
 public:
  Merger(Graph& graph, const std::vector<int>& weights)
      : graph_(graph),
        constant_(hoist_constants(graph, weights)),
        uses_(find_uses(graph)),
        nodes_(std::exchange(graph.nodes, {})) {}

  void run(const std::function<bool(const Node&, bool)>& may_merge) {
    std::map<Exprs, std::vector<int>> groups;
    std::vector<const std::vector<int>*> group_of(nodes_.size());
    for (int i = 0; i < nodes_.size(); ++i) {
      if (!can_merge(nodes_[i]) || !may_merge(nodes_[i], is_read_by_loops(nodes_[i]))) continue;
      std::vector<int>& group = groups[key_of(nodes_[i].operand(0))];
      group.push_back(i);
      group_of[i] = &group;
    }
    for (int i = 0; i < nodes_.size(); ++i) {
      if (group_of[i] == nullptr || group_of[i]->size() == 1) {
        graph_.nodes.push_back(std::move(nodes_[i]));
      } else if (group_of[i]->front() == i) {
        merge(*group_of[i]);
      }
    }
  }

 private:
  bool is_read_by_loops(const Node& node) const {
    return std::ranges::any_of(uses_[node.result().tensor].reads, [&](const Uses::Read& read) {
      return nodes_[read.node].loop() != nullptr;
    });
  }

  bool can_merge(const Node& node) const {
    const auto* matmul = std::get_if<Matmul>(&node.op);
    if (matmul == nullptr || matmul->alpha != 1 || matmul->beta != 1) return false;
    const auto& [result, layout] = node.result();
    if (layout.rank() != 2 || constant_[result] || !constant_[node.operand(1).tensor] ||
        node.operand(1).layout.sizes[0].hint() < 2 || layout.sizes[1] == 0 ||
        sym::mod(layout.sizes[1], kColumnMultiple) != 0 || !uses_[result].only_read() ||
        uses_[node.operand(0).tensor].aliased) {
      return false;
    }
    if (node.operands.size() > 2) {
      const auto& [tensor, bias] = node.operand(2);
      if (!constant_[tensor] || (bias.sizes[0] != 1 && bias.strides[0] != 0)) return false;
    }
    // A view that can follow the rows wherever they are can follow them in the merged result.
    Layout apart = layout;
    apart.strides[0] = Expr::symbol(std::numeric_limits<int>::min(), {.lo = 2}, 2);
    return std::ranges::all_of(uses_[result].reads, [&](const Uses::Read& read) {
      const Node& reader = nodes_[read.node];
      return takes_any_pitch(reader) &&
             restride(reader.operand(read.operand).layout, layout, apart);
    });
  }

  void merge(const std::vector<int>& group) {
    const Node& first = nodes_[group.front()];
    const DType dtype = first.result().layout.dtype;
    b_.begin(first.source, graph_.tensors[first.result().tensor].device);
    std::vector<Val> weights;
    std::vector<Val> biases;
    bool has_bias = false;
    for (const int i : group) {
      const Node& node = nodes_[i];
      weights.push_back(b_.val(node.operand(1)));
      has_bias |= node.operands.size() > 2;
      biases.push_back(node.operands.size() > 2
                           ? narrow(b_.val(node.operand(2)), 0, 0, 1)
                           : expand(b_.scalar({0}, dtype), {1, weights.back().size(1)}));
    }
    const Val weight = join_columns(b_, weights);
    const Exprs sizes{first.result().layout.sizes[0], weight.size(1)};
    Node merged{Matmul{}, {first.operand(0), weight.view}};
    if (has_bias) merged.operands.emplace_back(expand(join_columns(b_, biases), sizes).view);
    const Val result = b_.add_tensor(contiguous(dtype, sizes));
    merged.results = {result.view};
    b_.add_node(std::move(merged));

    Expr column = 0;
    for (const int i : group) {
      const auto& [old, layout] = nodes_[i].result();
      const Layout part = narrow(result, 1, column, layout.sizes[1]).layout();
      column += layout.sizes[1];
      for (const auto [reader, operand] : uses_[old].reads) {
        View& view = std::get<View>(nodes_[reader].operands[operand]);
        view = {result.view.tensor, restride(view.layout, layout, part).value()};
      }
    }
  }

  Graph& graph_;
  std::vector<bool> constant_;
  std::vector<Uses> uses_;
  std::vector<Node> nodes_;
  Builder b_{graph_};
};

}  // namespace

void merge_matmuls(Graph& graph, const std::vector<int>& weights,
                   const std::function<bool(const Node&, bool)>& may_merge) {
  Merger(graph, weights).run(may_merge);
}

}  // namespace tilefuse::graph
