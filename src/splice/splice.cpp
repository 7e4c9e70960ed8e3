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

  std::vector<Task> run(bool may_gamble) {
    // Merging reorders the units, so each kernel's turn comes by its place in the graph.
    for (int node = 0; node < graph_.nodes.size(); ++node) {
      if (!std::holds_alternative<graph::UserKernel>(graph_.nodes[node].op)) continue;
      auto unit = std::ranges::find_if(order_.units(), [&](const Unit& each) {
        return std::ranges::count(each.tasks, node, &fusion::Task::node) > 0;
      });
      while (grow(unit)) {
      }
    }
    std::map<int, std::vector<Task>> cautious;  // By the kernel's node.
    for (auto unit = order_.units().begin(); may_gamble && unit != order_.units().end(); ++unit) {
      const fusion::Task* launch = launch_in(*unit);
      const int node = launch != nullptr ? launch->node : -1;
      if (node >= 0 && !cautious.contains(node)) cautious[node] = gamble(unit);
    }
    std::vector<Task> tasks;
    for (Unit& unit : order_.units()) {
      tasks.push_back(finish(std::move(unit)));
      tasks.back().cautious = std::move(cautious[tasks.back().work.node]);
    }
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
          const std::set<TensorId> wanted = order_.wanted(first, second);
          Kernel fused = before ? with_prologue(context_, kernel_of(*unit), neighbour, wanted)
                                : with_epilogue(context_, kernel_of(*unit), neighbour, wanted);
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

  // Takes in the producers that were refused only because a dot's loop would recompute them. Gives
  // the tasks as they were, if there are any such.
  std::vector<Task> gamble(Position& unit) {
    std::vector<Task> cautious;
    const auto has_effect = [&](const fusion::Task& task) {
      return graph_.nodes[task.node].has_effect;
    };
    if (std::ranges::any_of(unit->tasks, has_effect)) return cautious;
    for (const Position other : order_.producers(unit)) {
      if (does_nothing(*other) || launch_in(*other) != nullptr) continue;
      try {
        const Pointwise neighbour = as_pointwise(*other);
        order_.followers(other, unit);
        Kernel fused = with_prologue(context_, kernel_of(*unit), neighbour,
                                     order_.wanted(other, unit), /*may_feed_dot=*/true);
        if (cautious.empty()) cautious.push_back(finish(*unit));
        cautious.back().checks.clear();
        cautious.insert(cautious.begin(), {other->tasks.front()});
        std::erase_if(unit->unfused, [&](const std::string& line) {
          return line.starts_with(name_of(*other) + " before it: ");
        });
        unit = order_.merge(other, unit);
        unit->fused = std::move(fused);
      } catch (const Refusal&) {
        continue;  // The unit has the reason already.
      }
    }
    return cautious;
  }

  Task finish(Unit unit) const {
    if (!unit.fused)
      return {.work = std::move(unit.tasks.front()), .unfused = std::move(unit.unfused)};
    Task whole{.work = {launch_in(unit)->node},
               .enabled = all_of(unit.fused->conditions),
               .checks = unit.fused->checks,
               .unfused = std::move(unit.unfused)};
    for (const fusion::Task& task : unit.tasks) whole.work.add_sources(task);
    unit.fused->launch.name = name_of(unit);
    whole.fused = to_node(graph_, std::move(*unit.fused));
    whole.work.parts = std::move(unit.tasks);
    return whole;
  }

  const graph::Graph& graph_;
  Context context_;
  Order order_;
  std::map<int, Kernel> originals_;  // By node.
};

}  // namespace

std::vector<Task> splice(const graph::Graph& graph, std::vector<fusion::Task> tasks, bool enabled,
                         bool may_gamble) {
  const auto is_launch = [](const graph::Node& node) {
    return std::holds_alternative<graph::UserKernel>(node.op);
  };
  if (enabled && std::ranges::any_of(graph.nodes, is_launch)) {
    return Splicer(graph, std::move(tasks)).run(may_gamble);
  }
  std::vector<Task> plain;
  plain.reserve(tasks.size());
  for (fusion::Task& task : tasks) plain.push_back({std::move(task)});
  return plain;
}

}  // namespace tilefuse::splice
