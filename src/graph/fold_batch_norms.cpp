#include <algorithm>
#include <utility>

#include "graph/builder.h"
#include "graph/convolution.h"
#include "graph/freeze.h"
#include "graph/uses.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

/// One step of batch norm: `op` of the result so far and a number for each channel.
struct Step {
  int node = 0;
  ScalarOp op = ScalarOp::Add;
  View by;
};

/// The vector that `view` repeats along every axis but the channels', which is axis 1.
std::optional<View> per_channel(View view) {
  Layout& layout = view.layout;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (axis != 1 && layout.sizes[axis] != 1 && layout.strides[axis] != 0) return std::nullopt;
  }
  layout = {layout.dtype, {layout.sizes[1]}, {layout.strides[1]}, layout.offset};
  return view;
}

class Folder {
 public:
  Folder(Graph& graph, const std::vector<int>& weights)
      : graph_(graph),
        constant_(hoist_constants(graph, weights)),
        uses_(find_uses(graph)),
        nodes_(std::exchange(graph.nodes, {})) {}

  void run() {
    std::vector<bool> folded(nodes_.size());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (folded[i]) continue;
      Node& node = nodes_[i];
      const std::vector<Step> steps = can_take(node) ? steps_after(node) : std::vector<Step>{};
      for (const Step& step : steps) folded[step.node] = true;
      if (!steps.empty()) fold(node, steps);
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  /// Narrower weights would be rounded a second time, and could overflow.
  bool can_take(const Node& node) const {
    if (const auto* matmul = std::get_if<Matmul>(&node.op)) {
      if (node.result().layout.rank() != 2 || matmul->beta != 1) return false;
      // A BLAS is particular about the strides of axes of length 1.
      if (std::ranges::count(node.operand(1).layout.sizes, 1) > 0) return false;
      if (node.operands.size() > 2 && !per_channel(node.operand(2))) return false;
    } else if (!is_convolution(node) || convolution_setting(node, kConvolutionIsTransposed) != 0) {
      return false;
    }
    const DType dtype = node.result().layout.dtype;
    for (int k = 1; k < node.operands.size(); ++k) {
      const View& operand = node.operand(k);
      if (!constant_[operand.tensor] || operand.layout.dtype != dtype) return false;
    }
    return size_of(dtype) >= 4;
  }

  std::vector<Step> steps_after(const Node& product) const {
    const Layout& layout = product.result().layout;
    const Exprs index = sym::indices(layout.sizes);
    std::vector<Step> steps;
    for (TensorId t = product.result().tensor;
         uses_[t].only_read() && uses_[t].reads.size() == 1;) {
      const auto [position, operand] = uses_[t].reads.front();
      const Node& node = nodes_[position];
      const Map* map = node.loop() != nullptr ? node.loop()->as<Map>() : nullptr;
      if (map == nullptr || operand != 0 ||
          (map->op != ScalarOp::Add && map->op != ScalarOp::Sub && map->op != ScalarOp::Mul) ||
          graph_.source_ops[node.source].find("batch_norm") == std::string::npos ||
          node.loop()->indices != std::vector{index, index} ||
          !same_places(node.operand(0).layout, layout) ||
          !same_places(node.result().layout, layout)) {
        break;
      }
      const auto by = per_channel(node.operand(1));
      if (!by || !constant_[by->tensor]) break;
      steps.push_back({position, map->op, *by});
      t = node.result().tensor;
    }
    return steps;
  }

  void fold(Node& product, const std::vector<Step>& steps) {
    const View result = nodes_[steps.back().node].result();
    const bool is_matmul = std::holds_alternative<Matmul>(product.op);
    const Exprs channels{result.layout.sizes[1]};
    b_.begin(nodes_[steps.back().node].source, graph_.tensors[result.tensor].device);
    Val scale = expand(b_.scalar({1}, result.layout.dtype), channels);
    Val shift = expand(b_.scalar({0}, result.layout.dtype), channels);
    if (product.operands.size() > 2) {
      shift = b_.val(is_matmul ? per_channel(product.operand(2)).value() : product.operand(2));
    }
    for (const Step& step : steps) {
      shift = apply(step.op, {shift, b_.val(step.by)});
      if (step.op == ScalarOp::Mul) scale = scale * b_.val(step.by);
    }

    const Val weight = b_.val(product.operand(1));
    product.operands.resize(3);
    product.operands[1] = (weight * along(scale, is_matmul ? 1 : 0, weight.rank())).view;
    product.operands[2] = (is_matmul ? expand(shift, result.layout.sizes) : shift).view;
    if (!is_matmul) std::get<LibraryCall>(product.op).arguments[kConvolutionBias].value = 2;
    product.results = {result};
  }

  Graph& graph_;
  std::vector<bool> constant_;
  std::vector<Uses> uses_;
  std::vector<Node> nodes_;
  Builder b_{graph_};
};

}  // namespace

void fold_batch_norms(Graph& graph, const std::vector<int>& weights) {
  Folder(graph, weights).run();
}

}  // namespace tilefuse::graph
