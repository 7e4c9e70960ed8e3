// The gradient of an embedding that is tied to a model's head is a product plus a table that is
// zero in nearly every row. That table need never exist. Its terms are not simply added to the
// product, though, which would round each of them away against a large element.

#include <algorithm>
#include <utility>

#include "graph/builder.h"
#include "graph/passes.h"
#include "graph/uses.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

// Below either, the pass over the table costs less than the further kernels.
constexpr int64_t kSmallestTable = int64_t{1} << 20;
constexpr int64_t kElementsPerTerm = 8;

bool is_map(const Node& node, ScalarOp op) {
  const Map* map = node.loop() != nullptr ? node.loop()->as<Map>() : nullptr;
  return map != nullptr && map->op == op;
}

class SparseAdder {
 public:
  explicit SparseAdder(Graph& graph)
      : graph_(graph),
        uses_(find_uses(graph)),
        producer_(producers(graph)),
        nodes_(std::exchange(graph.nodes, {})),
        b_(graph) {}

  void run() {
    for (const Node& node : nodes_) {
      if (!is_map(node, ScalarOp::Add) || !(rewrite(node, 1) || rewrite(node, 0))) {
        graph_.nodes.push_back(node);
      }
    }
  }

 private:
  const Node* maker(TensorId tensor) const {
    return producer_[tensor] < 0 ? nullptr : &nodes_[producer_[tensor]];
  }

  bool is_zero(TensorId tensor) const {
    const Node* node = maker(tensor);
    if (node == nullptr || node->loop() == nullptr) return false;
    if (const Fill* fill = node->loop()->as<Fill>()) {
      return fill->value.value == (fill->value.type == Scalar::Type::Real ? sym::real(0) : 0);
    }
    return is_map(*node, ScalarOp::Cast) &&
           node->operand(0).layout.dtype == graph_.tensors[node->operand(0).tensor].layout.dtype &&
           is_zero(node->operand(0).tensor);
  }

  // The scatter of few terms into zeros that gives operand `k` of the sum, and nothing else.
  const Node* sparse_operand(const Node& sum, int k) const {
    const View& operand = sum.operand(k);
    const Tensor& table = graph_.tensors[operand.tensor];
    const Layout& result = sum.result().layout;
    const Node* node = maker(operand.tensor);
    const Scatter* scatter = node && node->loop() ? node->loop()->as<Scatter>() : nullptr;
    if (scatter == nullptr || scatter->combine != ScalarOp::Add || scatter->condition != 1 ||
        !is_zero(*table.overwrites) || !uses_[operand.tensor].only_read() ||
        uses_[operand.tensor].reads.size() != 1) {
      return nullptr;
    }
    const bool is_whole = dense_order(result) && dense_order(table.layout) &&
                          !graph_.tensors[sum.result().tensor].overwrites &&
                          table.layout.numel() == result.numel() &&
                          operand.layout.offset_of(sum.loop()->indices[k]) ==
                              result.offset_of(sym::indices(result.sizes));
    const bool is_one_type =
        table.layout.dtype == result.dtype && operand.layout.dtype == result.dtype &&
        node->operand(std::ssize(node->operands) - 1).layout.dtype == result.dtype;
    const int64_t elements = result.numel().hint();
    const bool gains = elements >= kSmallestTable &&
                       sym::product(node->loop()->domain).hint() <= elements / kElementsPerTerm;
    // It will run where the sum does.
    bool can_wait = true;
    for_each_view(node->operands, [&](const View& view) {
      can_wait &= !uses_[view.tensor].overwritten && !uses_[view.tensor].aliased;
    });
    return is_whole && is_one_type && gains && can_wait ? node : nullptr;
  }

  bool rewrite(const Node& sum, int k) {
    const Node* scatter = sparse_operand(sum, k);
    if (scatter == nullptr) return false;
    const View& result = sum.result();
    const Device device = graph_.tensors[result.tensor].device;
    b_.begin(sum.source, device);
    const Val zero = b_.scalar({0}, result.layout.dtype);
    const Val dense = b_.add_tensor(result.layout);
    Node plus_zero = sum;
    plus_zero.operands[k] = expand(zero, sum.operand(k).layout.sizes).view;
    plus_zero.results = {dense.view};
    b_.add_node(std::move(plus_zero));

    // The elements that get terms are set aside, and their places hold the terms' sums meanwhile.
    b_.begin(scatter->source, device);
    const Val aside = read_places(*scatter, dense.view.tensor);
    const View cleared = b_.overwrite(dense.view.tensor);
    write_places(*scatter, expand(zero, aside.sizes()), cleared);
    Node adding = *scatter;
    const View summed = b_.overwrite(cleared.tensor);
    adding.results = {summed};
    b_.add_node(std::move(adding));
    const Val totals = aside + read_places(*scatter, summed.tensor);
    graph_.tensors[result.tensor].overwrites = summed.tensor;
    write_places(*scatter, totals, result);
    return true;
  }

  Val read_places(const Node& scatter, TensorId tensor) {
    Node node = scatter;
    auto& loop = std::get<Loop>(node.op);
    const DType dtype = graph_.tensors[tensor].layout.dtype;
    loop.indices.back() = {loop.as<Scatter>()->offset};
    loop.form = Gather{loop.lookups()};
    node.operands.back() = View{tensor, contiguous(dtype, {graph_.tensors[tensor].layout.numel()})};
    Val found = b_.add_tensor(contiguous(dtype, loop.domain));
    node.results = {found.view};
    b_.add_node(std::move(node));
    return found;
  }

  // Writes that meet in one place have the same value.
  void write_places(const Node& scatter, const Val& values, const View& result) {
    Node node = scatter;
    auto& loop = std::get<Loop>(node.op);
    std::get<Scatter>(loop.form).combine.reset();
    loop.indices.back() = sym::indices(loop.domain);
    node.operands.back() = values.view;
    node.results = {result};
    b_.add_node(std::move(node));
  }

  Graph& graph_;
  std::vector<Uses> uses_;
  std::vector<int> producer_;
  std::vector<Node> nodes_;
  Builder b_;
};

}  // namespace

void add_sparse_sums_in_place(Graph& graph) {
  SparseAdder(graph).run();
  remove_dead_nodes(graph);
}

}  // namespace tilefuse::graph
