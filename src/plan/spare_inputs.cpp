#include "plan/spare_inputs.h"

#include <algorithm>
#include <map>
#include <optional>

#include "fusion/merge.h"
#include "graph/uses.h"
#include "plan/traffic.h"

namespace tilefuse::plan {
namespace {

using fusion::Nest;
using graph::TensorId;

// Each call must ask whether the input is shared, and copy it if it is. That pays only for one that
// is large, and a good part of all that the inputs hold.
constexpr int64_t kFewestBytes = int64_t{4} << 20;
constexpr int64_t kSmallestShare = 16;

int64_t likely_bytes(const graph::Layout& layout) {
  return layout.span().hint() * size_of(layout.dtype);
}

// Whether it is a generated kernel that runs in every call, and in one way.
bool is_plain_kernel(const graph::Graph& graph, const splice::Task& task) {
  return task.work.nest && node_of(graph, task).loop() != nullptr && !task.way &&
         task.enabled == 1 && task.work.nest->band == 0 &&
         !fusion::has<fusion::Resolve>(*task.work.nest);
}

template <typename Access>
std::optional<int> only_access(const Nest& nest, TensorId tensor) {
  std::optional<int> found;
  for (int i = 0; i < nest.body.size(); ++i) {
    const auto* access = nest.body[i].as<Access>();
    if (access == nullptr || access->tensor != tensor) continue;
    if (found) return std::nullopt;
    found = i;
  }
  return found;
}

// The statements that take the value of `load` at the same point, and so always come after it.
std::vector<bool> followers_of(const Nest& nest, int load) {
  std::vector<bool> follows(nest.body.size());
  follows[load] = true;
  for (int i = load + 1; i < nest.body.size(); ++i) {
    const fusion::Statement& statement = nest.body[i];
    follows[i] = statement.as<fusion::Reduce>() == nullptr &&
                 statement.as<fusion::Scan>() == nullptr &&
                 std::ranges::any_of(statement.operands, [&](int k) { return follows[k]; });
  }
  return follows;
}

// A fallback may keep a tensor that it is given.
bool stays_inside(const graph::Uses& uses, const graph::Graph& graph) {
  return uses.only_read() && std::ranges::none_of(uses.reads, [&](const graph::Uses::Read& read) {
           return std::holds_alternative<graph::Fallback>(graph.nodes[read.node].op);
         });
}

// A new tensor of which each point stores one element, from the same element of `input`.
std::optional<TensorId> heir_of(TensorId input, const Nest& nest, const graph::Graph& graph,
                                const std::vector<graph::Uses>& uses) {
  const std::optional<int> load = only_access<fusion::Load>(nest, input);
  if (!load) return std::nullopt;
  const sym::Expr points = nest.extent(/*reduced=*/false) * nest.extent(/*reduced=*/true);
  const auto fits = [&](TensorId tensor) {
    const graph::Layout& layout = graph.tensors[tensor].layout;
    return layout.dtype == nest.body[*load].dtype && layout.numel() == points &&
           layout.span() == points && !graph.tensors[tensor].overwrites &&
           stays_inside(uses[tensor], graph);
  };
  if (!fits(input)) return std::nullopt;

  const std::vector<bool> follows = followers_of(nest, *load);
  for (int i = *load; i < nest.body.size(); ++i) {
    const auto* store = nest.body[i].as<fusion::Store>();
    if (store != nullptr && follows[i] && store->condition == 1 && !store->combine &&
        store->offset == *offset_of(nest.body[*load]) && fits(store->tensor) &&
        only_access<fusion::Store>(nest, store->tensor)) {
      return store->tensor;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<TensorId> overwrite_spare_inputs(graph::Graph& graph,
                                             const std::vector<splice::Task>& tasks,
                                             std::span<const int> spare) {
  int64_t held = 0;
  graph::for_each_view(graph.inputs, [&](const auto& view) { held += likely_bytes(view.layout); });
  std::vector<TensorId> large;
  for (const int position : spare) {
    const auto* view = std::get_if<graph::View>(&graph.inputs.at(position));
    if (view != nullptr &&
        likely_bytes(view->layout) >= std::max(kFewestBytes, held / kSmallestShare)) {
      large.push_back(view->tensor);
    }
  }
  if (large.empty()) return {};

  std::map<TensorId, const splice::Task*> last_reader;
  for (const splice::Task& task : tasks) {
    for (const TensorId read : traffic_of(graph, task).read) last_reader[read] = &task;
  }
  const std::vector<graph::Uses> uses = graph::find_uses(graph);
  std::vector<TensorId> heirs;
  for (const TensorId input : large) {
    const splice::Task* reader = last_reader[input];
    if (reader == nullptr || !is_plain_kernel(graph, *reader)) continue;
    if (const auto heir = heir_of(input, *reader->work.nest, graph, uses)) {
      graph.tensors[*heir].overwrites = input;
      heirs.push_back(*heir);
    }
  }
  return heirs;
}

}  // namespace tilefuse::plan
