#include "splice/splice.h"

#include <algorithm>
#include <map>

#include "splice/graft.h"
#include "splice/order.h"

namespace tilefuse::splice {
namespace {

using Position = Order::Position;

class Splicer {
 public:
  Splicer(const graph::Graph& graph, std::vector<fusion::Task> tasks)
      : graph_(graph), context_(graph), order_(graph, std::move(tasks)) {}

  std::vector<Task> run() {
    // Merging reorders the units, so each kernel's turn comes by its place in the graph.
    for (int node = 0; node < graph_.nodes.size(); ++node) {
      if (!std::holds_alternative<graph::UserKernel>(graph_.nodes[node].op)) continue;
      auto unit = std::ranges::find_if(order_.units(), [&](const Unit& each) {
        return std::ranges::count(each.tasks, node, &fusion::Task::node) > 0;
      });
      while (grow(unit)) {
      }
    }
    std::vector<Task> tasks;
    for (Unit& unit : order_.units()) finish(unit, tasks);
    return tasks;
  }

 private:
  const graph::UserKernel* launch_of(const fusion::Task& task) const {
    return std::get_if<graph::UserKernel>(&graph_.nodes[task.node].op);
  }

  const fusion::Task* launch_in(const Unit& unit) const {
    const auto found =
        std::ranges::find_if(unit.tasks, [&](const auto& t) { return launch_of(t); });
    return found == unit.tasks.end() ? nullptr : &*found;
  }

  Kernel kernel_of(const Unit& unit) {
    if (unit.fused) return *unit.fused;
    const int node = launch_in(unit)->node;
    if (!originals_.contains(node)) originals_.emplace(node, read_kernel(graph_.nodes[node]));
    return originals_.at(node);
  }

  Pointwise as_pointwise(const Unit& unit) {
    if (launch_in(unit) != nullptr) return pointwise_of(context_, kernel_of(unit));
    const fusion::Task& task = unit.tasks.front();
    if (graph_.nodes[task.node].loop() == nullptr) refuse("it is not pointwise");
    return pointwise_of(task.nest.value());
  }

  bool does_nothing(const Unit& unit) const {
    const fusion::Task& task = unit.tasks.front();
    return unit.tasks.size() == 1 &&
           (std::holds_alternative<graph::Uninitialized>(graph_.nodes[task.node].op) ||
            (task.nest && task.nest->extent(false) == 0));
  }

  std::string name_of(const Unit& unit) const {
    std::vector<std::string> names;
    for (const fusion::Task& task : unit.tasks) {
      if (const graph::UserKernel* launch = launch_of(task)) names.push_back(launch->name);
    }
    if (!names.empty()) return join(names, "+");
    for (const int source : unit.tasks.front().sources) {
      std::string_view op = graph_.source_ops[source];
      if (op.starts_with("aten.")) op = op.substr(5, op.find('.', 5) - 5);
      if (std::ranges::count(names, op) == 0) names.emplace_back(op);
    }
    return join(names);
  }

  // Merges the unit with one neighbour and moves `unit` to the result, or says why it cannot.
  bool grow(Position& unit) {
    unit->unfused.clear();
    for (const bool before : {true, false}) {
      for (const Position other : before ? order_.producers(unit) : order_.consumers(unit)) {
        if (does_nothing(*other)) continue;
        const auto [first, second] = before ? std::pair(other, unit) : std::pair(unit, other);
        try {
          const Pointwise neighbour = as_pointwise(*other);
          order_.followers(first, second);
          Kernel fused = (before ? with_prologue : with_epilogue)(
              context_, kernel_of(*unit), neighbour, order_.wanted(first, second));
          unit = order_.merge(first, second);
          unit->fused = std::move(fused);
          return true;
        } catch (const Refusal& refusal) {
          unit->unfused.push_back(
              cat(name_of(*other), before ? " before it: " : " after it: ", refusal.what()));
        }
      }
    }
    return false;
  }

  void finish(Unit& unit, std::vector<Task>& tasks) const {
    if (!unit.fused) {
      tasks.push_back({.work = std::move(unit.tasks.front()), .unfused = std::move(unit.unfused)});
      return;
    }
    Task whole{.work = {launch_in(unit)->node},
               .enabled = all_of(unit.fused->conditions),
               .checks = unit.fused->checks,
               .unfused = std::move(unit.unfused)};
    for (const fusion::Task& task : unit.tasks) whole.work.add_sources(task);
    unit.fused->launch.name = name_of(unit);
    whole.fused = to_node(graph_, std::move(*unit.fused));

    const Expr otherwise = 1 - whole.enabled;
    tasks.push_back(std::move(whole));
    if (otherwise == 0) return;
    for (fusion::Task& task : unit.tasks) {
      const bool is_launch = launch_of(task) != nullptr;
      tasks.push_back({.work = std::move(task), .enabled = otherwise});
      if (is_launch) tasks.back().unfused = {"its neighbours: the proof fails for these sizes"};
    }
  }

  const graph::Graph& graph_;
  Context context_;
  Order order_;
  std::map<int, Kernel> originals_;  // By node.
};

}  // namespace

std::vector<Task> splice(const graph::Graph& graph, std::vector<fusion::Task> tasks, bool enabled) {
  const auto is_launch = [](const graph::Node& node) {
    return std::holds_alternative<graph::UserKernel>(node.op);
  };
  if (enabled && std::ranges::any_of(graph.nodes, is_launch)) {
    return Splicer(graph, std::move(tasks)).run();
  }
  std::vector<Task> plain;
  plain.reserve(tasks.size());
  for (fusion::Task& task : tasks) plain.push_back({std::move(task)});
  return plain;
}

}  // namespace tilefuse::splice
