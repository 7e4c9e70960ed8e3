#include "fusion/updates.h"

#include <algorithm>
#include <map>
#include <set>

#include "fusion/merge.h"
#include "graph/uses.h"

namespace tilefuse::fusion {
namespace {

constexpr size_t kMostStatements = 256;

bool is_pointwise(const graph::Graph& graph, const Task& task) {
  return graph.nodes[task.node].loop() != nullptr && !has<Resolve>(*task.nest) &&
         std::ranges::none_of(task.nest->axes, &Axis::reduced);
}

// Whether each point of the nest touches only its own element of the memories that are written.
bool keeps_to_own_elements(const graph::Graph& graph, const Nest& nest) {
  std::map<TensorId, const Statement*> stores;
  for (const Statement& statement : nest.body) {
    const auto* store = statement.as<Store>();
    if (store == nullptr) continue;
    if (store->combine || store->condition != 1) return false;
    stores.emplace(graph.memory_of(store->tensor), &statement);
  }
  return std::ranges::all_of(nest.body, [&](const Statement& statement) {
    const Expr* offset = offset_of(statement);
    if (offset == nullptr) return true;
    const auto* load = statement.as<Load>();
    const auto found = stores.find(
        graph.memory_of(load != nullptr ? load->tensor : statement.as<Store>()->tensor));
    return found == stores.end() ||
           (*offset_of(*found->second) == *offset && found->second->dtype == statement.dtype);
  });
}

class UpdateMerger {
 public:
  explicit UpdateMerger(const graph::Graph& graph) : graph_(graph) {}

  void add(Task task) {
    int position = static_cast<int>(tasks_.size());
    tasks_.emplace_back(std::move(task));
    Footprint own = footprint_of(graph_, *tasks_[position]);
    if (own.is_barrier) barrier_ = position;
    while (!own.is_barrier) {
      const int earlier = last_conflict(own);
      if (earlier <= barrier_) break;
      const Footprint theirs = footprint_of(graph_, *tasks_[earlier]);
      if ((own.updated.empty() && theirs.updated.empty()) || !join(earlier, position)) break;
      note(theirs, [&](std::set<int>& positions) { positions.erase(earlier); });
      position = earlier;
      own = footprint_of(graph_, *tasks_[position]);
    }
    note(own, [&](std::set<int>& positions) { positions.insert(position); });
  }

  std::vector<Task> finish() {
    drop_unread_stores();
    std::vector<Task> kept;
    for (std::optional<Task>& task : tasks_) {
      if (task) kept.push_back(std::move(*task));
    }
    return kept;
  }

 private:
  template <typename Change>
  void note(const Footprint& footprint, const Change& change) {
    for (const TensorId memory : footprint.read) change(readers_[memory]);
    for (const TensorId memory : footprint.made) change(writers_[memory]);
    for (const TensorId memory : footprint.updated) change(writers_[memory]);
  }

  // The last task that must stay on its side of one with this footprint, or -1.
  int last_conflict(const Footprint& own) {
    int last = -1;
    const auto consider = [&](const std::set<int>& positions) {
      if (!positions.empty()) last = std::max(last, *positions.rbegin());
    };
    for (const TensorId memory : own.read) consider(writers_[memory]);
    for (const auto* written : {&own.made, &own.updated}) {
      for (const TensorId memory : *written) {
        consider(writers_[memory]);
        consider(readers_[memory]);
      }
    }
    return last;
  }

  bool join(int earlier, int later) {
    if (earlier >= later) return false;
    Task& first = *tasks_[earlier];
    const Task& second = *tasks_[later];
    if (!is_pointwise(graph_, first) || !is_pointwise(graph_, second) ||
        first.nest->device != second.nest->device ||
        first.nest->body.size() + second.nest->body.size() > kMostStatements) {
      return false;
    }
    auto merged = merge_nests(*first.nest, *second.nest);
    if (!merged || !keeps_to_own_elements(graph_, merged->nest)) return false;
    Task both{first.node, std::move(merged->nest), first.sources};
    both.add_sources(second);
    first = std::move(both);
    tasks_[later].reset();
    joined_.insert(earlier);
    return true;
  }

  // What one part stored only for another no longer has to be in memory.
  void drop_unread_stores() {
    std::set<TensorId> stored;
    for (const TensorId id : stored_tensors(graph_)) stored.insert(graph_.memory_of(id));
    // A user's kernel, and whatever follows it, is not among these tasks.
    if (std::ranges::any_of(graph_.nodes, [](const graph::Node& node) {
          return std::holds_alternative<graph::UserKernel>(node.op);
        })) {
      return;
    }
    for (const int position : joined_) {
      if (!tasks_[position]) continue;
      // Stores come last, and are no statement's operand.
      std::erase_if(tasks_[position]->nest->body, [&](const Statement& statement) {
        const auto* store = statement.as<Store>();
        return store != nullptr && !store->watch && !graph_.tensors[store->tensor].overwrites &&
               !stored.contains(store->tensor) && readers_[store->tensor].empty() &&
               writers_[store->tensor].size() == 1;
      });
    }
  }

  const graph::Graph& graph_;
  std::vector<std::optional<Task>> tasks_;
  std::map<TensorId, std::set<int>> readers_;  // By memory, positions in tasks_.
  std::map<TensorId, std::set<int>> writers_;
  std::set<int> joined_;
  int barrier_ = -1;
};

}  // namespace

void merge_updates(const graph::Graph& graph, std::vector<Task>& tasks) {
  if (ties_memories(graph)) return;
  UpdateMerger merger(graph);
  for (Task& task : tasks) merger.add(std::move(task));
  tasks = merger.finish();
}

}  // namespace tilefuse::fusion
