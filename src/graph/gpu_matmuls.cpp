#include "graph/gpu_matmuls.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "graph/builder.h"
#include "graph/passes.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

using runtime::Activation;

bool is_gpu_matmul(const Graph& graph, const Node& node) {
  return std::holds_alternative<Matmul>(node.op) && node.result().layout.rank() == 2 &&
         !graph.tensors[node.result().tensor].device.is_cpu();
}

// Whether cuBLASLt is sure to take it, since nothing else would apply the activation.
bool may_activate(const Node& node) {
  const auto& matmul = std::get<Matmul>(node.op);
  const Layout& result = node.result().layout;
  if (matmul.alpha != 1 || !sym::prove_less(0, node.operand(0).layout.sizes[1]) ||
      !sym::prove_less(1, result.sizes[1]) || size_of(result.dtype) != 2) {
    return false;
  }
  if (node.operands.size() == 2) return true;
  const Layout& bias = node.operand(2).layout;
  return matmul.beta == 1 && (bias.strides[0] == 0 || bias.sizes[0] == 1) && bias.strides[1] == 1;
}

// What the nodes of one source call compute of each element.
Activation activation_of(const Graph& graph, std::span<const Node> call) {
  const auto applies = [&](ScalarOp op) {
    return std::ranges::any_of(call, [&](const Node& node) {
      return node.loop()->as<Map>() != nullptr && node.loop()->as<Map>()->op == op;
    });
  };
  if (!std::ranges::all_of(call, &Node::loop)) return Activation::None;
  const std::string& op = graph.source_ops[call.front().source];
  if (op == "aten.relu.default") return Activation::Relu;
  if (op == "aten.gelu.default" && applies(ScalarOp::Tanh)) return Activation::TanhGelu;
  return Activation::None;
}

// Whether the call makes a tensor that is laid out as the product is, from all of the product.
bool maps_whole(std::span<const Node> call, const View& product) {
  const Layout& result = call.back().result().layout;
  const auto is_flat = [&](const Layout& layout) {
    return layout.numel() == product.layout.numel() &&
           same_places(layout, contiguous(product.layout.dtype, layout.sizes));
  };
  bool fits = is_flat(result) && result.dtype == product.layout.dtype;
  for (const Node& node : call) {
    for_each_view(node.operands, [&](const View& view) {
      if (view.tensor == product.tensor)
        fits &= is_flat(view.layout) && view.layout.dtype == result.dtype;
    });
  }
  return fits;
}

class Aligner {
 public:
  explicit Aligner(Graph& graph) : builder_(graph) {}

  void add(Node node) {
    const View result = node.result();
    const Expr depth = node.operand(0).layout.sizes[1];
    const Exprs sizes = result.layout.sizes;
    builder_.begin(node.source, builder_.graph().tensors[result.tensor].device);
    // A copy pays where each element takes part in many products, and the matmul is not tiny.
    constexpr int64_t kManyProducts = 128;
    constexpr double kLargeProduct = 1 << 28;
    const bool is_large =
        size_of(result.layout.dtype) == 2 &&
        static_cast<double>(result.layout.numel().hint()) * static_cast<double>(depth.hint()) >=
            kLargeProduct;
    const auto pays = [&](const Expr& products) { return products.hint() >= kManyProducts; };
    const bool adds_rows = node.operands.size() > 2 && node.operand(2).layout.strides[0] != 0;
    // Unless all of the three come out aligned, nothing is gained.
    if (!is_large || (!is_aligned(node.operand(0).layout) && !pays(sizes[1])) ||
        (!is_aligned(node.operand(1).layout) && !pays(sizes[0])) ||
        (!is_aligned(result.layout) && (!pays(depth) || adds_rows))) {
      builder_.add_node(std::move(node));
      return;
    }
    for (const int i : {0, 1}) node.operands[i] = aligned(node.operand(i));
    if (is_aligned(result.layout)) {
      builder_.add_node(std::move(node));
      return;
    }
    const View wide = builder_.add_tensor(padded(result.layout)).view;
    builder_.graph().tensors[wide.tensor].result_of =
        builder_.graph().tensors[result.tensor].result_of;
    node.results = {wide};
    builder_.add_node(std::move(node));
    builder_.add_node({Loop{Map{}, sizes, {sym::indices(sizes)}}, {wide}, {result}});
  }

 private:
  static constexpr int64_t kElements = 8;

  static int outer_axis(const Layout& matrix) { return matrix.strides[1] == 1 ? 0 : 1; }

  // A pitch that changes from call to call is left as it is.
  static bool is_aligned(const Layout& matrix) {
    const Expr& pitch = matrix.strides[outer_axis(matrix)];
    return !pitch.constant() || pitch.offset() % kElements == 0;
  }

  static Layout padded(const Layout& matrix) {
    return {matrix.dtype, matrix.sizes, {sym::ceil_div(matrix.sizes[1], kElements) * kElements, 1}};
  }

  View aligned(const View& matrix) {
    if (is_aligned(matrix.layout)) return matrix;
    // A gradient is read both as it is and transposed, and one copy serves both.
    const bool is_transposed = outer_axis(matrix.layout) == 1;
    const Val rows = is_transposed ? transpose(builder_.val(matrix), 0, 1) : builder_.val(matrix);
    const Exprs key{matrix.tensor,        static_cast<int>(rows.dtype()),
                    rows.layout().offset, rows.size(0),
                    rows.size(1),         rows.layout().strides[0]};
    if (!copies_.contains(key)) copies_.emplace(key, builder_.copy(rows, padded(rows.layout())));
    return (is_transposed ? transpose(copies_.at(key), 0, 1) : copies_.at(key)).view;
  }

  Builder builder_;
  std::map<Exprs, Val> copies_;
};

}  // namespace

void absorb_activations(Graph& graph) {
  constexpr int kNone = -1;
  constexpr int kSeveral = -2;
  // By tensor: a node of the one source call that reads it.
  std::vector<int> reader(graph.tensors.size(), kNone);
  for_each_view(graph.outputs, [&](const View& view) { reader[view.tensor] = kSeveral; });
  for (const Tensor& tensor : graph.tensors) {
    if (tensor.overwrites) reader[*tensor.overwrites] = kSeveral;
  }
  for (int i = 0; i < graph.nodes.size(); ++i) {
    for_each_view(graph.nodes[i].operands, [&](const View& view) {
      int& known = reader[view.tensor];
      const bool is_same = known >= 0 && graph.nodes[known].source == graph.nodes[i].source;
      known = known == kNone || is_same ? i : kSeveral;
    });
  }

  bool absorbed = false;
  for (Node& node : graph.nodes) {
    if (!is_gpu_matmul(graph, node) || reader[node.result().tensor] < 0 || !may_activate(node)) {
      continue;
    }
    auto first = graph.nodes.begin() + reader[node.result().tensor];
    auto end = first;
    const int source = first->source;
    while (first != graph.nodes.begin() && std::prev(first)->source == source) --first;
    while (end != graph.nodes.end() && end->source == source) ++end;
    const Activation activation = activation_of(graph, {first, end});
    if (activation == Activation::None || !maps_whole({first, end}, node.result())) continue;

    // The call becomes a copy, which is then elided.
    std::get<Matmul>(node.op).activation = activation;
    Node& last = *std::prev(end);
    const Layout layout = last.result().layout;
    graph.tensors[node.result().tensor].result_of = source;
    last.op = Loop{Map{}, layout.sizes, {sym::indices(layout.sizes)}};
    last.operands = {View{node.result().tensor, layout}};
    absorbed = true;
  }
  if (!absorbed) return;
  remove_dead_nodes(graph);
  elide_copies(graph);
}

void align_matmuls(Graph& graph) {
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  Aligner aligner(graph);
  for (Node& node : nodes) {
    if (is_gpu_matmul(graph, node)) {
      aligner.add(std::move(node));
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace tilefuse::graph
