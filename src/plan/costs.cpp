#include "plan/costs.h"

#include <map>

#include "fusion/contraction.h"
#include "graph/convolution.h"
#include "plan/traffic.h"
#include "symbolic/analysis.h"

namespace tilefuse::plan {
namespace {

using graph::Layout;
using graph::Node;
using graph::TensorId;
using graph::View;
using sym::Expr;

Expr bytes_of(const Layout& layout) {
  Expr bytes = size_of(layout.dtype);
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] != 0) bytes *= layout.sizes[axis];
  }
  return bytes;
}

// How many elements an access reaches. One whose index comes from data may differ at each point.
Expr elements_of(const fusion::Nest& nest, const Expr& offset) {
  bool is_looked_up = false;
  for (const fusion::Statement& statement : nest.body) {
    const auto* resolve = statement.as<fusion::Resolve>();
    is_looked_up |= resolve != nullptr && sym::uses_index(offset, resolve->id);
  }
  Expr elements = 1;
  for (const fusion::Axis& axis : nest.axes) {
    if (is_looked_up || sym::uses_index(offset, axis.id)) elements *= axis.extent;
  }
  return elements;
}

Expr bytes_moved(const graph::Graph& graph, const splice::Task& task) {
  const Node& node = node_of(graph, task);
  const Traffic traffic = traffic_of(graph, task);
  std::map<TensorId, Expr> read;
  std::map<TensorId, Expr> written;
  const auto* kernel = std::get_if<graph::UserKernel>(&node.op);
  for (size_t i = 0; node.loop() == nullptr && i < node.operands.size(); ++i) {
    const auto* view = std::get_if<View>(&node.operands[i]);
    if (view == nullptr) continue;
    const TensorId memory = graph.memory_of(view->tensor);
    if (kernel == nullptr || kernel->arguments[i].read) read[memory] += bytes_of(view->layout);
    if (kernel != nullptr && kernel->arguments[i].written)
      written[memory] += bytes_of(view->layout);
  }
  if (const auto& nest = task.work.nest) {
    for (const fusion::Statement& statement : nest->body) {
      const Expr* offset = offset_of(statement);
      if (offset == nullptr) continue;
      const Expr bytes = elements_of(*nest, *offset) * size_of(statement.dtype);
      if (const auto* load = statement.as<fusion::Load>()) {
        read[graph.memory_of(load->tensor)] += bytes;
      } else {
        written[graph.memory_of(statement.as<fusion::Store>()->tensor)] += bytes;
      }
    }
  } else if (kernel == nullptr) {
    graph::for_each_view(node.results, [&](const View& view) {
      written[graph.memory_of(view.tensor)] += bytes_of(view.layout);
    });
  }
  Expr total = 0;
  const auto add = [&](TensorId memory, const Expr& bytes) {
    total += sym::min(bytes, bytes_of(graph.tensors[memory].layout));
  };
  for (const TensorId memory : traffic.read) add(memory, read[memory]);
  for (const TensorId memory : traffic.written) add(memory, written[memory]);
  return total;
}

// Each element of the side that the filters' first axis belongs to meets one whole filter.
Expr convolution_flops(const Node& node, const graph::LibraryCall& call) {
  const bool is_forward = is_convolution(node);
  const int shift = is_forward ? 0 : 1;
  const auto& transposed = call.arguments[graph::kConvolutionIsTransposed + shift].value;
  const Layout& image = node.operand(shift).layout;
  const Layout& result = is_forward ? node.result().layout : node.operand(0).layout;
  const sym::Exprs& filters = node.operand(1 + shift).layout.sizes;
  Expr one_pass = 2 * (std::get<graph::Scalar>(transposed).value == 0 ? result : image).numel() *
                  sym::product({filters.begin() + 1, filters.end()});
  if (is_forward) return one_pass;
  const auto& wanted = std::get<std::vector<graph::Scalar>>(call.arguments.back().value);
  return one_pass * (wanted[0].value + wanted[1].value);
}

// With no credit for a causal mask, as PyTorch's own counter has it.
Expr attention_flops(const Node& node, bool is_backward) {
  const int first = is_backward ? 1 : 0;
  const Layout& query = node.operand(first).layout;
  const Layout& value = node.operand(first + 2).layout;
  const Expr scores =
      sym::product({query.sizes.begin(), query.sizes.end() - 1}) * value.sizes[value.rank() - 2];
  const Expr& depth = query.sizes.back();
  const Expr& width = value.sizes.back();
  return 2 * scores * (is_backward ? 3 * depth + 2 * width : depth + width);
}

Expr flops_of(const Node& node) {
  // Only this can read packed weights.
  if (const auto product = fusion::contraction_of(node)) {
    return 2 * product->result.layout.numel() * product->rows.view.layout.sizes[2];
  }
  const auto* call = std::get_if<graph::LibraryCall>(&node.op);
  if (call == nullptr) return 0;
  if (is_convolution(node) || is_convolution_backward(node)) return convolution_flops(node, *call);
  if (!call->op.starts_with("aten::_scaled_dot_product_")) return 0;
  return attention_flops(node, call->op.ends_with("_backward"));
}

}  // namespace

Cost cost_of(const graph::Graph& graph, const splice::Task& task) {
  const Node& node = node_of(graph, task);
  Cost cost{bytes_moved(graph, task), flops_of(node)};
  if (cost.flops != 0) cost.dtype = node.operand(0).layout.dtype;
  return cost;
}

}  // namespace tilefuse::plan
