#include <algorithm>
#include <utility>

#include "graph/builder.h"
#include "graph/convolution.h"
#include "graph/passes.h"
#include "graph/uses.h"

namespace tilefuse::graph {

void detach_convolution_biases(Graph& graph, const std::function<bool(const Node&)>& gains) {
  const std::vector<Uses> uses = find_uses(graph);
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  Builder b(graph);
  for (Node& node : nodes) {
    const auto is_loop = [&](const Uses::Read& read) { return nodes[read.node].loop() != nullptr; };
    if (!is_convolution(node) || node.operands.size() < 3 || !gains(node) ||
        !std::ranges::any_of(uses[node.result().tensor].reads, is_loop)) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const View result = node.result();
    b.begin(node.source, graph.tensors[result.tensor].device);
    const Val bias = along(b.val(node.operand(2)), 1, result.layout.rank());
    const Val plain = b.add_tensor(result.layout);
    node.operands.pop_back();
    node.results = {plain.view};
    std::get<LibraryCall>(node.op).arguments[kConvolutionBias].value = {};
    graph.nodes.push_back(std::move(node));
    b.copy_into(widen(plain) + cast(bias, math_type(plain.dtype())), result);
  }
}

}  // namespace tilefuse::graph
