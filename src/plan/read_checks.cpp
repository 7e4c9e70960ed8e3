#include "plan/read_checks.h"

#include <algorithm>
#include <optional>

#include "fusion/axes.h"
#include "graph/uses.h"
#include "plan/traffic.h"
#include "symbolic/analysis.h"

namespace tilefuse::plan {
namespace {

using fusion::Nest;
using fusion::Statement;
using graph::Layout;
using graph::View;
using sym::Expr;

bool has_hidden_writes(const graph::Graph& graph) {
  return graph::ties_memories(graph) || std::ranges::any_of(graph.nodes, [](const auto& node) {
           const auto* kernel = std::get_if<graph::UserKernel>(&node.op);
           return kernel != nullptr && kernel->is_barrier;
         });
}

// Whether the load reads each element of `layout` at exactly one point of the nest.
bool reads_each_once(const Nest& nest, const fusion::Load& load, const Layout& layout) {
  if (!dense_order(layout)) return false;
  const Expr offset = load.offset - layout.offset;
  if (load.condition == 1) {
    const auto axes = fusion::covering_axes(offset, layout.numel(), nest.axes);
    return axes && axes->size() == nest.axes.size();
  }
  // Small kernels share one axis, of which the shorter ones use the start.
  return nest.axes.size() == 1 && offset == nest.axes[0].index() &&
         load.condition == sym::less(offset, layout.numel()) &&
         sym::prove_less_equal(layout.numel(), nest.axes[0].extent);
}

void add_watch_of_load(Nest& nest, int position, fusion::Watch watch) {
  const Statement statement = nest.body[position];
  const auto& load = *statement.as<fusion::Load>();
  watch.only = true;
  nest.body.push_back({fusion::Store{load.tensor, load.offset, load.condition, {}, watch},
                       statement.dtype,
                       {position}});
}

// The load that could serve for the check of `view`.
std::optional<int> load_of(const graph::Graph& graph, const splice::Task& task, const View& view) {
  if (!task.work.nest || task.enabled != 1 || node_of(graph, task).loop() == nullptr) return {};
  const Nest& nest = *task.work.nest;
  // The schedule of an update goes by its one store.
  const auto updates = [&](const Statement& statement) {
    const auto* store = statement.as<fusion::Store>();
    return store != nullptr && !store->watch && graph.tensors[store->tensor].overwrites;
  };
  if (nest.device != graph.tensors[view.tensor].device || std::ranges::any_of(nest.body, updates)) {
    return {};
  }
  for (int i = 0; i < nest.body.size(); ++i) {
    const auto* load = nest.body[i].as<fusion::Load>();
    if (load != nullptr && load->tensor == view.tensor && nest.body[i].dtype == view.layout.dtype &&
        reads_each_once(nest, *load, view.layout)) {
      return i;
    }
  }
  return {};
}

}  // namespace

std::pair<Nest, Expr> nest_over(const Layout& layout, Device device) {
  Nest nest{.device = device, .spans = {layout.offset + layout.span()}};
  Expr offset = layout.offset;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const Expr& size = layout.sizes[axis];
    const Expr extent = layout.strides[axis] == 0 ? sym::min(size, 1) : size;
    if (extent == 1) continue;
    nest.axes.push_back({axis, extent});
    offset += nest.axes.back().index() * layout.strides[axis];
  }
  return {std::move(nest), offset};
}

Nest checking_nest(const graph::Graph& graph, const View& view, fusion::Watch watch) {
  auto [nest, offset] = nest_over(view.layout, graph.tensors[view.tensor].device);
  nest.body = {{fusion::Load{view.tensor, offset, 1}, view.layout.dtype}};
  add_watch_of_load(nest, 0, watch);
  fusion::simplify_loops(nest);
  return nest;
}

ReadChecks::ReadChecks(const graph::Graph& graph, std::vector<splice::Task>& tasks)
    : graph_(graph), tasks_(tasks), before_(tasks.size() + 1) {
  if (has_hidden_writes(graph)) return;
  for (size_t position = 0; position < tasks.size(); ++position) {
    const Traffic traffic = traffic_of(graph, tasks[position]);
    for (const graph::TensorId memory : traffic.written) uses_[memory].push_back({position, true});
    for (const graph::TensorId memory : traffic.read) uses_[memory].push_back({position, false});
  }
}

void ReadChecks::place(const View& view, const fusion::Watch& watch, size_t position) {
  const std::vector<Use>& uses = uses_[graph_.memory_of(view.tensor)];
  const auto next = std::ranges::lower_bound(uses, position, {}, &Use::position);
  for (auto use = next; use != uses.end() && !use->writes; ++use) {
    splice::Task& reader = tasks_[use->position];
    if (const auto load = load_of(graph_, reader, view)) {
      return add_watch_of_load(reader.work.nest.value(), *load, watch);
    }
  }
  before_[next == uses.end() ? position : next->position].push_back(
      checking_nest(graph_, view, watch));
}

std::vector<Nest> ReadChecks::take_before(size_t position) { return std::move(before_[position]); }

}  // namespace tilefuse::plan
