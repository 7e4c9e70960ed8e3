#include "plan/kept_values.h"

#include <functional>
#include <span>
#include <utility>

namespace tilefuse::plan {
namespace {

using fusion::Statement;
using graph::ScalarOp;
using graph::TensorId;

// If an op only hands on one of its operands, the first that it may be.
std::optional<size_t> first_passed(ScalarOp op) {
  if (op == ScalarOp::Where) return 1;
  return op == ScalarOp::Cast ? std::optional<size_t>(0) : std::nullopt;
}

std::optional<size_t> first_passed(const graph::Node& node) {
  if (node.loop() == nullptr) return std::nullopt;
  if (const auto* map = node.loop()->as<graph::Map>()) return first_passed(map->op);
  if (const auto* scatter = node.loop()->as<graph::Scatter>()) {
    return scatter->combine ? std::nullopt : std::optional(scatter->lookups.size());
  }
  return node.loop()->as<graph::Choose>() != nullptr ? std::optional<size_t>(0) : std::nullopt;
}

std::optional<size_t> first_passed(const Statement& statement) {
  if (const auto* apply = statement.as<fusion::Apply>()) return first_passed(apply->op);
  return statement.as<fusion::Choose>() != nullptr ? std::optional<size_t>(0) : std::nullopt;
}

}  // namespace

KeptValues::KeptValues(const graph::Graph& graph) : graph_(graph) {
  graph::for_each_view(graph.inputs, [&](const auto& view) { homes_[view.tensor] = view.tensor; });
  std::map<TensorId, TensorId> bound_for = homes_;
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    const graph::Node& node = graph.nodes[position];
    const auto first = first_passed(node);
    if (!first) continue;
    const auto found = bound_for.find(graph.memory_of(node.result().tensor));
    if (found == bound_for.end()) continue;
    homes_.insert(*found);
    const auto passed = std::span(node.operands).subspan(*first);
    graph::for_each_view(passed, [&](const graph::View& view) {
      bound_for.emplace(graph.memory_of(view.tensor), found->second);
    });
  }
}

std::optional<TensorId> KeptValues::home_of(TensorId tensor) const {
  const auto found = homes_.find(graph_.memory_of(tensor));
  return found == homes_.end() ? std::nullopt : std::optional(found->second);
}

int KeptValues::zeroed(fusion::Nest& nest, const Statement& store) const {
  const auto home = home_of(store.as<fusion::Store>()->tensor);
  if (!home) return store.operands[0];
  // A tensor that is no call's result has not been checked, unless it is the input.
  const auto is_kept = [&](const Statement& statement) {
    const auto* load = statement.as<fusion::Load>();
    return load != nullptr && statement.dtype == store.dtype && home_of(load->tensor) == home &&
           (load->tensor == home || graph_.tensors[load->tensor].result_of);
  };
  std::map<int, int> known;
  const std::function<int(int)> visit = [&](int value) {
    if (known.contains(value)) return known.at(value);
    Statement statement = nest.body[value];
    if (is_kept(statement)) {
      statement = {fusion::Evaluate{{0}}, statement.dtype};
    } else {
      const size_t first = first_passed(statement).value_or(statement.operands.size());
      for (int& operand : std::span(statement.operands).subspan(first)) operand = visit(operand);
      if (statement.operands == nest.body[value].operands) return known[value] = value;
    }
    nest.body.push_back(std::move(statement));
    return known[value] = static_cast<int>(nest.body.size()) - 1;
  };
  return visit(store.operands[0]);
}

}  // namespace tilefuse::plan
