// A kernel's nodes are cut into runs between source calls, so that no tensor goes to memory that
// eager would not hold. Each run is then fused by itself, as a graph of its own.

#include "fusion/take_apart.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace tilefuse::fusion {
namespace {

using graph::Node;
using graph::View;

class Cutter {
 public:
  Cutter(graph::Graph& graph, const Task& task) : graph_(graph), task_(task) {
    for (const Statement& statement : task.nest->body) {
      if (const auto* load = statement.as<Load>()) loaded_.insert(load->tensor);
      if (const auto* store = statement.as<Store>()) stored_.insert(store->tensor);
    }
    for (size_t i = 0; i < count(); ++i) {
      graph::for_each_view(node(i).operands, [&](const View& v) { last_read_[v.tensor] = i; });
      made_.insert(node(i).result().tensor);
    }
  }

  std::vector<Task> run(Pieces pieces) {
    // The kernel may never reach an operand, which nothing has computed then.
    const auto exists = [&](const auto& read) {
      return made_.contains(read.first) || loaded_.contains(read.first);
    };
    std::vector<size_t> cuts;
    for (size_t i = 1; i < count(); ++i) {
      if (node(i).source != node(i - 1).source) cuts.push_back(i);
    }
    if (cuts.empty() || !std::ranges::all_of(last_read_, exists)) return {};
    if (pieces == Pieces::Two) {
      cuts = {std::ranges::min(cuts, {}, [&](size_t cut) { return cost_of(cut); })};
    }
    cuts.push_back(count());

    std::vector<Task> tasks;
    size_t begin = 0;
    for (const size_t end : cuts) add_run(std::exchange(begin, end), end, tasks);
    return tasks;
  }

 private:
  size_t count() const { return task_.nodes.size(); }
  const Node& node(size_t i) const { return graph_.nodes[task_.nodes[i]]; }

  bool is_read_from(size_t position, TensorId tensor) const {
    const auto found = last_read_.find(tensor);
    return found != last_read_.end() && found->second >= position;
  }

  // The bytes that cross a cut, weighed by how unequal its two sides are.
  double cost_of(size_t cut) const {
    double bytes = 1;
    for (size_t i = 0; i < cut; ++i) {
      const View& result = node(i).result();
      if (!is_read_from(cut, result.tensor)) continue;
      bytes += static_cast<double>(result.layout.numel().hint() * size_of(result.layout.dtype));
    }
    const auto side = static_cast<double>(std::min(cut, count() - cut));
    return bytes / (side * side);
  }

  // What the kernel did not store gets memory of its own, since other kernels may use the tensor's.
  TensorId in_memory(TensorId tensor) {
    if (!made_.contains(tensor) || stored_.contains(tensor)) return tensor;
    if (!copies_.contains(tensor)) {
      const graph::Tensor like = graph_.tensors[tensor];
      copies_[tensor] = graph_.add_tensor(like.layout, like.device).tensor;
    }
    return copies_[tensor];
  }

  void add_run(size_t begin, size_t end, std::vector<Task>& tasks) {
    graph::Graph run;
    std::vector<TensorId> outer;  // By tensor of the run.
    std::map<TensorId, TensorId> inner;
    const auto enter = [&](TensorId tensor) {
      const auto [entry, is_new] = inner.try_emplace(tensor, std::ssize(outer));
      if (is_new) {
        outer.push_back(tensor);
        run.add_tensor(graph_.tensors[tensor].layout, graph_.tensors[tensor].device);
      }
      return entry->second;
    };
    for (size_t i = begin; i < end; ++i) {
      Node& copy = run.nodes.emplace_back(node(i));
      const TensorId result = copy.result().tensor;
      for (auto* values : {&copy.operands, &copy.results}) {
        graph::for_each_view(*values, [&](View& view) { view.tensor = enter(view.tensor); });
      }
      if (const auto old = graph_.tensors[result].overwrites) {
        const TensorId overwritten = enter(*old);
        run.tensors[copy.result().tensor].overwrites = overwritten;
      }
      if (stored_.contains(result) || is_read_from(end, result)) {
        run.outputs.emplace_back(copy.result());
      }
    }

    for (Task& task : fuse(run)) {
      for (Statement& statement : task.nest->body) {
        std::visit(
            [&](auto& op) {
              if constexpr (requires { op.tensor; }) op.tensor = in_memory(outer[op.tensor]);
            },
            statement.op);
      }
      tasks.push_back({task_.nodes[begin + task.node], std::move(task.nest), task.sources});
    }
  }

  graph::Graph& graph_;
  const Task& task_;
  std::set<TensorId> loaded_;
  std::set<TensorId> stored_;
  std::set<TensorId> made_;
  std::map<TensorId, size_t> last_read_;  // By position among the task's nodes.
  std::map<TensorId, TensorId> copies_;
};

}  // namespace

std::vector<Task> take_apart(graph::Graph& graph, const Task& task, Pieces pieces) {
  if (task.parts.empty()) {
    return task.nodes.empty() ? std::vector<Task>() : Cutter(graph, task).run(pieces);
  }
  if (pieces == Pieces::Two) return task.parts;
  std::vector<Task> tasks;
  for (const Task& part : task.parts) {
    std::vector<Task> smaller = take_apart(graph, part, pieces);
    if (smaller.empty()) smaller.push_back(part);
    std::ranges::move(smaller, std::back_inserter(tasks));
  }
  return tasks;
}

}  // namespace tilefuse::fusion
