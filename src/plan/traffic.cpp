#include "plan/traffic.h"

namespace tilefuse::plan {

Traffic traffic_of(const graph::Graph& graph, const splice::Task& task) {
  Traffic traffic;
  const auto reads = [&](graph::TensorId tensor) { traffic.read.insert(graph.memory_of(tensor)); };
  const auto writes = [&](graph::TensorId tensor) {
    traffic.written.insert(graph.memory_of(tensor));
  };
  const graph::Node& node = node_of(graph, task);
  if (node.loop() == nullptr) {
    const auto* kernel = std::get_if<graph::UserKernel>(&node.op);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const auto* view = std::get_if<graph::View>(&node.operands[i]);
      if (view != nullptr && (kernel == nullptr || kernel->arguments[i].read)) reads(view->tensor);
    }
  }
  if (!task.work.nest) {
    graph::for_each_view(node.results, [&](const graph::View& view) { writes(view.tensor); });
    return traffic;
  }
  for (const fusion::Statement& statement : task.work.nest->body) {
    const auto* load = statement.as<fusion::Load>();
    const auto* store = statement.as<fusion::Store>();
    // In the nest of a generated matmul, a load stands for the product.
    if (load != nullptr && (node.loop() != nullptr || load->tensor != node.result().tensor)) {
      reads(load->tensor);
    }
    if (store != nullptr && !(store->watch && store->watch->only)) writes(store->tensor);
  }
  return traffic;
}

}  // namespace tilefuse::plan
