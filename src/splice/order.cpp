#include "splice/order.h"

#include <algorithm>
#include <numeric>

#include "fusion/merge.h"
#include "graph/uses.h"

namespace tilefuse::splice {
namespace {

using graph::View;

bool intersect(const std::set<TensorId>& a, const std::set<TensorId>& b) {
  return std::ranges::any_of(a, [&](TensorId id) { return b.contains(id); });
}

bool must_precede(const Unit& a, const Unit& b) {
  return a.holds_back || b.is_barrier || intersect(a.memory_written, b.memory_read) ||
         intersect(a.memory_written, b.memory_written) ||
         intersect(a.memory_read, b.memory_written);
}

/// For each tensor, one that stands for all those that may share its memory.
std::vector<TensorId> alias_classes(const graph::Graph& graph) {
  std::vector<TensorId> parent(graph.tensors.size());
  for (TensorId id = 0; id < parent.size(); ++id) parent[id] = graph.memory_of(id);
  const auto root = [&](TensorId id) {
    while (parent[id] != id) id = parent[id];
    return id;
  };
  for (const graph::Node& node : graph.nodes) {
    if (!ties_memories(node)) continue;
    graph::for_each_view(node.operands, [&](const View& operand) {
      graph::for_each_view(node.results, [&](const View& result) {
        parent[root(result.tensor)] = root(operand.tensor);
      });
    });
  }
  for (TensorId id = 0; id < parent.size(); ++id) parent[id] = root(id);
  return parent;
}

void survey(const graph::Graph& graph, const fusion::Task& task, Unit& unit) {
  const graph::Node& node = graph.nodes[task.node];
  fusion::Accesses accesses = fusion::accesses_of(graph, task);
  unit.reads = std::move(accesses.reads);
  unit.writes = std::move(accesses.writes);
  if (node.loop() == nullptr) {
    const auto* launch = std::get_if<graph::UserKernel>(&node.op);
    unit.is_barrier = launch != nullptr && launch->is_barrier;
    // What the host runs may draw random numbers, raise, or give a symbol its value.
    unit.holds_back = node.has_effect || unit.is_barrier ||
                      (launch == nullptr && !std::holds_alternative<graph::Matmul>(node.op) &&
                       !std::holds_alternative<graph::Uninitialized>(node.op));
  }
  for (const TensorId written : unit.writes) {
    if (const auto old = graph.tensors[written].overwrites) unit.reads.insert(*old);
  }
}

}  // namespace

Order::Order(const graph::Graph& graph, std::vector<fusion::Task> tasks)
    : graph_(graph), stored_(stored_tensors(graph)) {
  const std::vector<TensorId> classes = alias_classes(graph);
  for (fusion::Task& task : tasks) {
    Unit& unit = units_.emplace_back();
    survey(graph, task, unit);
    unit.tasks.push_back(std::move(task));
    for (const TensorId id : unit.reads) unit.memory_read.insert(classes[id]);
    for (const TensorId id : unit.writes) unit.memory_written.insert(classes[id]);
  }
  for (const auto* values : {&graph.inputs, &graph.constants}) {
    graph::for_each_view(*values, [&](const View& view) { borrowed_.insert(view.tensor); });
  }
  // A fallback may have given these a second name, under which they are read.
  std::vector<std::set<TensorId>> members(classes.size());
  for (TensorId id = 0; id < classes.size(); ++id) members[classes[id]].insert(graph.memory_of(id));
  for (const std::set<TensorId>& memories : members) {
    if (memories.size() > 1) aliased_.insert(memories.begin(), memories.end());
  }
}

std::vector<Order::Position> Order::producers(Position unit) {
  std::vector<Position> found;
  for (Position other = unit; other != units_.begin();) {
    if (intersect((--other)->writes, unit->reads)) found.push_back(other);
  }
  return found;
}

std::vector<Order::Position> Order::consumers(Position unit) {
  std::vector<Position> found;
  for (auto other = std::next(unit); other != units_.end(); ++other) {
    if (intersect(other->reads, unit->writes)) found.push_back(other);
  }
  return found;
}

std::vector<Order::Position> Order::followers(Position first, Position second) const {
  std::vector<Position> found;
  for (auto unit = std::next(first); unit != second; ++unit) {
    const auto leads = [&](Position earlier) { return must_precede(*earlier, *unit); };
    if (!leads(first) && std::ranges::none_of(found, leads)) continue;
    if (must_precede(*unit, *second)) refuse("another step has to run between the two");
    found.push_back(unit);
  }
  return found;
}

std::set<TensorId> Order::wanted(Position first, Position second) const {
  std::set<TensorId> memories;
  for (const Position unit : {first, second}) {
    for (const auto* tensors : {&unit->reads, &unit->writes}) {
      for (const TensorId tensor : *tensors) {
        if (aliased_.contains(graph_.memory_of(tensor))) {
          refuse("an op that PyTorch runs may have given one of their tensors a second name");
        }
      }
    }
    for (const TensorId tensor : unit->writes) {
      const TensorId memory = graph_.memory_of(tensor);
      const auto reads = [&](const Unit& other) {
        return &other != &*first && &other != &*second && other.reads.contains(tensor);
      };
      if (borrowed_.contains(memory) || stored_.contains(tensor) ||
          std::ranges::any_of(units_, reads)) {
        memories.insert(memory);
      }
    }
  }
  return memories;
}

Order::Position Order::merge(Position first, Position second) {
  const auto after = std::next(second);
  for (const Position unit : followers(first, second)) units_.splice(after, units_, unit);
  second->tasks.insert(second->tasks.begin(), first->tasks.begin(), first->tasks.end());
  second->reads.merge(first->reads);
  second->writes.merge(first->writes);
  second->memory_read.merge(first->memory_read);
  second->memory_written.merge(first->memory_written);
  second->holds_back |= first->holds_back;
  units_.erase(first);
  return second;
}

}  // namespace tilefuse::splice
