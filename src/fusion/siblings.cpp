#include "fusion/siblings.h"

#include <algorithm>
#include <set>

#include "fusion/body_builder.h"
#include "symbolic/analysis.h"

namespace tilefuse::fusion {
namespace {

// How far back a sibling is looked for. Moving a kernel further keeps its results alive for longer.
constexpr size_t kReach = 12;
constexpr size_t kMostStatements = 128;

// Whether it only computes new tensors, at places that depend on no data.
bool is_plain(const graph::Graph& graph, const Task& task) {
  if (graph.nodes[task.node].loop() == nullptr || !task.nest) return false;
  return std::ranges::none_of(task.nest->body, [&](const Statement& statement) {
    const auto* store = statement.as<Store>();
    return statement.as<Resolve>() != nullptr || statement.as<Scan>() != nullptr ||
           (store != nullptr && graph.tensors[store->tensor].overwrites);
  });
}

// Whether a kernel that reads `inputs` must stay after `task`.
bool holds_back(const graph::Graph& graph, const Task& task, const std::set<TensorId>& inputs) {
  const graph::Node& node = graph.nodes[task.node];
  // The other kinds of node can give symbols their values, check them, or write anywhere.
  bool holds = !is_plain(graph, task) && !std::holds_alternative<graph::Matmul>(node.op);
  graph::for_each_view(node.results,
                       [&](const graph::View& v) { holds |= inputs.contains(v.tensor); });
  if (!task.nest) return holds;
  return holds || std::ranges::any_of(task.nest->body, [&](const Statement& statement) {
           const auto* store = statement.as<Store>();
           return store != nullptr &&
                  (inputs.contains(store->tensor) || graph.tensors[store->tensor].overwrites);
         });
}

std::optional<Nest> merged(const Nest& first, const Nest& second) {
  const auto alike = [](const Axis& a, const Axis& b) {
    return a.extent == b.extent && a.reduced == b.reduced;
  };
  if (first.device != second.device || !std::ranges::equal(first.axes, second.axes, alike) ||
      first.body.size() + second.body.size() > kMostStatements) {
    return std::nullopt;
  }
  Nest nest{first.device, first.axes, {}, first.spans};
  nest.spans.insert(nest.spans.end(), second.spans.begin(), second.spans.end());
  BodyBuilder body(nest.body);
  std::vector<Statement> stores;
  bool shares = false;
  for (const Nest* part : {&first, &second}) {
    const auto in_common_axes = [&](int id) -> std::optional<Expr> {
      const auto own = std::ranges::find(part->axes, id, &Axis::id);
      return nest.axes[own - part->axes.begin()].index();
    };
    const int earlier = static_cast<int>(nest.body.size());
    std::vector<int> positions;
    for (Statement statement : part->body) {
      for_each_expr(statement, [&](Expr& expr) { expr = sym::substitute(expr, in_common_axes); });
      for (int& operand : statement.operands) operand = positions[operand];
      if (statement.as<Store>() != nullptr) {
        stores.push_back(std::move(statement));
        positions.push_back(-1);
        continue;
      }
      const auto* load = statement.as<Load>();
      const bool reads_all = load != nullptr && std::ranges::all_of(nest.axes, [&](const Axis& a) {
                               return sym::uses_index(load->offset, a.id);
                             });
      positions.push_back(body.add(std::move(statement)));
      shares |= reads_all && positions.back() < earlier;
    }
  }
  nest.body.insert(nest.body.end(), stores.begin(), stores.end());
  return shares ? std::optional(std::move(nest)) : std::nullopt;
}

bool join_earlier(const graph::Graph& graph, const Task& task, std::vector<Task>& earlier) {
  std::set<TensorId> inputs;
  for (const Statement& statement : task.nest->body) {
    if (const auto* load = statement.as<Load>()) inputs.insert(load->tensor);
  }
  for (size_t back = 1; back <= std::min(kReach, earlier.size()); ++back) {
    Task& other = earlier[earlier.size() - back];
    if (holds_back(graph, other, inputs)) return false;
    auto nest = is_plain(graph, other) ? merged(*other.nest, *task.nest) : std::nullopt;
    if (!nest) continue;
    other.nest = std::move(nest);
    other.add_sources(task);
    return true;
  }
  return false;
}

}  // namespace

void merge_siblings(const graph::Graph& graph, std::vector<Task>& tasks) {
  std::vector<Task> kept;
  for (Task& task : tasks) {
    if (!is_plain(graph, task) || !join_earlier(graph, task, kept)) kept.push_back(std::move(task));
  }
  tasks = std::move(kept);
}

}  // namespace tilefuse::fusion
