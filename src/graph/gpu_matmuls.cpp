#include "graph/gpu_matmuls.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "graph/builder.h"
#include "graph/passes.h"
#include "graph/view_key.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

using runtime::Activation;

bool is_matrix_product(const Node& node) {
  return std::holds_alternative<Matmul>(node.op) && node.result().layout.rank() == 2;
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
  // Some of cuBLASLt's kernels for ReLU turn NaN into 0, so that is left to ours.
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

// cuBLASLt's fastest kernels want each matrix's contiguous axis to be whole vectors long.
class Aligner {
 public:
  Aligner(Graph& graph, bool stores_products) : b_(graph), stores_products_(stores_products) {}

  void add(Node node) {
    const View result = node.result();
    b_.begin(node.source, b_.graph().tensors[result.tensor].device);
    const auto product = is_large(node) ? aligned_product(node) : std::nullopt;
    if (product) {
      const Exprs& sizes = result.layout.sizes;
      node = {Loop{Map{}, sizes, {sym::indices(sizes)}}, {product->view}, {result}};
      b_.graph().tensors[result.tensor].is_stored = stores_products_;
    }
    b_.add_node(std::move(node));
  }

 private:
  static constexpr int64_t kVector = 8;
  // A copy pays where each of its elements takes part in this many products.
  static constexpr int64_t kManyProducts = 256;

  static bool is_large(const Node& node) {
    constexpr double kProducts = 1 << 28;
    const Layout& result = node.result().layout;
    const auto depth = static_cast<double>(node.operand(0).layout.sizes[1].hint());
    return size_of(result.dtype) == 2 &&
           static_cast<double>(result.numel().hint()) * depth >= kProducts;
  }

  // A size that changes from call to call is left as it is.
  static Expr rounded_up(const Expr& size) {
    return size.constant() ? sym::ceil_div(size, kVector) * kVector : size;
  }

  static bool is_by_rows(const Val& matrix) { return matrix.layout().strides[1] == 1; }

  std::optional<Val> aligned_product(const Node& node) {
    const Val a = b_.val(node.operand(0));
    const Val b = b_.val(node.operand(1));
    std::optional<Val> addend;
    if (node.operands.size() > 2) addend = b_.val(node.operand(2));
    const Exprs old{a.size(0), a.size(1), b.size(1)};
    const Expr rows = is_by_rows(a) ? old[0] : rounded_up(old[0]);
    const Expr depth = is_by_rows(a) || !is_by_rows(b) ? rounded_up(old[1]) : old[1];
    const Expr columns = rounded_up(old[2]);
    const bool pads_a = rows != old[0] || depth != old[1];
    const bool pads_b = depth != old[1] || (columns != old[2] && is_by_rows(b));
    const bool is_bias = !addend || addend->layout().strides[0] == 0;
    if ((!pads_a && columns == old[2]) || !is_bias || (pads_a && old[2].hint() < kManyProducts) ||
        (pads_b && old[0].hint() < kManyProducts) || old[1].hint() < kManyProducts ||
        old[2].hint() < kVector) {
      return std::nullopt;
    }

    const Val left = padded(a, rows, depth);
    const auto multiply = [&](const Val& right, std::optional<Val> bias) {
      const Val result = b_.add_tensor(contiguous(a.dtype(), {rows, right.size(1)}));
      if (std::get<Matmul>(node.op).activation != Activation::None) {
        b_.graph().tensors[result.view.tensor].result_of =
            b_.graph().tensors[node.result().tensor].result_of;
      }
      Node part{node.op, {left.view, right.view}, {result.view}};
      if (bias) part.operands.emplace_back(expand(*bias, result.sizes()).view);
      b_.add_node(std::move(part));
      return narrow(result, 0, 0, old[0]);
    };
    const auto bias = addend ? std::optional(narrow(*addend, 0, 0, 1)) : std::nullopt;
    if (pads_b || columns == old[2]) {
      const auto wide_bias = bias ? std::optional(padded(*bias, 1, columns)) : std::nullopt;
      return narrow(multiply(padded(b, depth, columns), wide_bias), 1, 0, old[2]);
    }
    // The last few columns get a matmul of their own, so that the weights need no copy.
    const auto piece = [&](const Expr& first, const Expr& count) {
      std::optional<Val> own;
      if (bias) own = narrow(*bias, 1, first, count);
      if (own && sym::mod(first, kVector) != 0)
        own = b_.copy(*own, contiguous(a.dtype(), own->sizes()));
      return multiply(narrow(b, 1, first, count), own);
    };
    const Expr most = columns - kVector;
    const Expr rest = old[2] - kVector;
    const Val body = piece(0, most);
    const Val tail = piece(rest, kVector);
    return b_.overlay(
        body, {old[0], old[2]}, std::identity{},
        [&](const Exprs& i) { return sym::less(i[1], most); }, tail,
        [&](const Exprs& i) { return Exprs{i[0], i[1] - rest}; });
  }

  // With zeros, and with the same axis contiguous.
  Val padded(const Val& matrix, const Expr& rows, const Expr& columns) {
    if (matrix.sizes() == Exprs{rows, columns}) return matrix;
    // A gradient is read both as it is and transposed, and one copy serves both.
    if (!is_by_rows(matrix) && matrix.layout().strides[0] == 1) {
      return transpose(padded(transpose(matrix, 0, 1), columns, rows), 0, 1);
    }
    const Layout& layout = matrix.layout();
    Exprs key = key_of(matrix.view);
    key.insert(key.end(), {rows, columns});
    if (!copies_.contains(key)) {
      const auto inside = [&](const Exprs& i) {
        return sym::less(i[0], matrix.size(0)) * sym::less(i[1], matrix.size(1));
      };
      const Val wide = b_.overlay(matrix, {rows, columns}, std::identity{}, inside,
                                  b_.scalar({0}, layout.dtype));
      copies_.emplace(key, b_.copy(wide, contiguous(layout.dtype, {rows, columns})));
    }
    return copies_.at(key);
  }

  Builder b_;
  bool stores_products_;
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
    if (!is_matrix_product(node) || graph.tensors[node.result().tensor].device.is_cpu() ||
        reader[node.result().tensor] < 0 || !may_activate(node)) {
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

void align_matmuls(Graph& graph, const std::function<bool(Device)>& is_gpu, bool stores_products) {
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  Aligner aligner(graph, stores_products);
  for (Node& node : nodes) {
    if (is_matrix_product(node) && is_gpu(graph.tensors[node.result().tensor].device)) {
      aligner.add(std::move(node));
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace tilefuse::graph
