#include <algorithm>

#include "graph/freeze.h"
#include "graph/passes.h"
#include "graph/uses.h"
#include "support/overloaded.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

bool is_fixed(const Expr& expr) {
  bool fixed = true;
  sym::for_each_atom(expr,
                     [&](const sym::Atom& atom) { fixed &= atom.kind != sym::Atom::Kind::Symbol; });
  return fixed;
}

bool all_fixed(const Exprs& exprs) { return std::ranges::all_of(exprs, is_fixed); }

bool is_fixed_value(const Value& value) {
  return std::visit(Overloaded{
                        [](std::monostate) { return true; },
                        [](Object) { return false; },
                        [](const Scalar& scalar) { return is_fixed(scalar.value); },
                        [](const View& view) {
                          return all_fixed(view.layout.sizes) && all_fixed(view.layout.strides) &&
                                 is_fixed(view.layout.offset);
                        },
                    },
                    value);
}

bool is_fixed_loop(const Loop& loop) {
  Exprs exprs = loop.domain;
  for (const Exprs& index : loop.indices) exprs.insert(exprs.end(), index.begin(), index.end());
  for (const Lookup& lookup : loop.lookups()) exprs.push_back(lookup.bound);
  if (const auto* fill = loop.as<Fill>()) exprs.push_back(fill->value.value);
  if (const auto* choose = loop.as<Choose>()) exprs.push_back(choose->condition);
  if (const auto* scatter = loop.as<Scatter>()) {
    exprs.insert(exprs.end(), {scatter->offset, scatter->condition});
  }
  return all_fixed(exprs);
}

bool is_fixed_argument(const LibraryCall::Argument& argument) {
  if (const auto* scalar = std::get_if<Scalar>(&argument.value)) return is_fixed(scalar->value);
  const auto* list = std::get_if<std::vector<Scalar>>(&argument.value);
  return list == nullptr || std::ranges::all_of(*list, is_fixed, &Scalar::value);
}

/// Whether its results depend on nothing but the contents of the tensors that it reads.
bool is_repeatable(const Node& node) {
  const Overloaded is_pure{
      [](const Loop& loop) { return is_fixed_loop(loop); },
      [](Uninitialized) { return true; },
      [](const Matmul&) { return true; },
      [](const LibraryCall& call) {
        return !call.draws_seed && std::ranges::all_of(call.arguments, is_fixed_argument);
      },
      [](const Fallback& fallback) { return !fallback.aliases; },
      [](const auto&) { return false; },
  };
  return !node.has_effect && std::visit(is_pure, node.op) &&
         std::ranges::all_of(node.operands, is_fixed_value) &&
         std::ranges::all_of(node.results, is_fixed_value);
}

bool makes_constants(const Node& node, const std::vector<bool>& constant) {
  return std::ranges::any_of(node.results, [&](const Value& value) {
    const auto* view = std::get_if<View>(&value);
    return view != nullptr && constant[view->tensor];
  });
}

std::vector<bool> find_constants(const Graph& graph, const std::vector<int>& weights) {
  const std::vector<Uses> uses = find_uses(graph);
  std::vector<bool> given(graph.tensors.size());
  const auto give = [&](const Value& value) {
    const auto* view = std::get_if<View>(&value);
    if (view == nullptr) return;
    given[view->tensor] = is_fixed_value(value) && !uses[view->tensor].overwritten;
  };
  for (const int position : weights) give(graph.inputs[position]);
  for (const Value& value : graph.constants) give(value);

  // Memory is made anew in each call if the caller may get hold of it. So is memory that a call
  // writes, or reads before its last update, and finding one of those can reveal another.
  std::vector<bool> per_call(graph.tensors.size());
  for (TensorId t = 0; t < uses.size(); ++t) {
    if (uses[t].returned || uses[t].aliased) per_call[graph.memory_of(t)] = true;
  }
  std::vector<bool> repeatable;
  repeatable.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) repeatable.push_back(is_repeatable(node));
  while (true) {
    std::vector<bool> constant = given;
    bool settled = true;
    const auto exclude = [&](TensorId tensor) {
      if (!constant[tensor]) return;
      per_call[graph.memory_of(tensor)] = true;
      settled = false;
    };
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const Node& node = graph.nodes[i];
      bool same = repeatable[i];
      for_each_view(node.operands, [&](const View& view) { same &= constant[view.tensor]; });
      for_each_view(node.results, [&](const View& view) {
        const auto old = graph.tensors[view.tensor].overwrites;
        same &= !per_call[graph.memory_of(view.tensor)] && (!old || constant[*old]);
      });
      for_each_view(node.results, [&](const View& view) {
        constant[view.tensor] = same;
        if (const auto old = graph.tensors[view.tensor].overwrites; old && !same) exclude(*old);
      });
      for_each_view(node.operands, [&](const View& view) {
        if (!same && uses[view.tensor].overwritten) exclude(view.tensor);
      });
    }
    if (settled) return constant;
  }
}

enum class Need : uint8_t { None, ByLoops, InMemory };

/// Whether an elementwise node spreads little data over much more, as a scalar or a mask does.
/// Computing that in each call costs less than reading it.
bool is_better_computed(const Graph& graph, const Node& node, const std::vector<int>& producer,
                        const std::vector<Need>& needs) {
  constexpr int64_t kMostStoredBytes = int64_t{16} << 20;
  const Loop* loop = node.loop();
  if (loop == nullptr || !(loop->as<Fill>() || loop->as<Map>() || loop->as<Choose>())) return false;
  int64_t read = 0;
  for_each_view(node.operands, [&](const View& view) {
    const int made_by = producer[view.tensor];
    if (made_by >= 0 && graph.nodes[made_by].operands.empty()) return;
    read += (view.layout.span() - view.layout.offset).hint();
  });
  const auto& [tensor, layout] = node.result();
  const int64_t written = layout.numel().hint();
  return written > 2 * read &&
         (needs[tensor] == Need::ByLoops || written * size_of(layout.dtype) > kMostStoredBytes);
}

/// Drops those among the inputs and constants that are unused, if they are `droppable`.
void drop_unused(Graph& graph, const std::function<bool(const Value&)>& droppable) {
  const std::vector<Uses> uses = find_uses(graph);
  for (auto* values : {&graph.inputs, &graph.constants}) {
    for (Value& value : *values) {
      const auto* view = std::get_if<View>(&value);
      const bool used =
          view != nullptr && (!uses[view->tensor].reads.empty() || uses[view->tensor].returned);
      if (!used && droppable(value)) value = {};
    }
  }
}

}  // namespace

std::vector<bool> hoist_constants(Graph& graph, const std::vector<int>& weights) {
  std::vector<bool> constant = find_constants(graph, weights);
  std::ranges::stable_partition(graph.nodes,
                                [&](const Node& node) { return makes_constants(node, constant); });
  return constant;
}

std::optional<Graph> split_off_constants(Graph& graph, const std::vector<int>& weights) {
  const std::vector<bool> constant = hoist_constants(graph, weights);
  const std::vector<int> producer = producers(graph);
  std::vector<Need> needs(graph.tensors.size(), Need::None);
  std::vector<Value> folded;
  std::vector<Node> kept;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    if (makes_constants(node, constant)) {
      std::vector<Value> needed;
      for_each_view(node.results, [&](const View& view) {
        if (needs[view.tensor] != Need::None) needed.emplace_back(graph.whole(view.tensor));
      });
      if (needed.empty() || !is_better_computed(graph, node, producer, needs)) {
        folded.insert(folded.end(), needed.begin(), needed.end());
        continue;
      }
    }
    const Need need = node.loop() != nullptr ? Need::ByLoops : Need::InMemory;
    for_each_view(node.operands, [&](const View& view) {
      needs[view.tensor] = std::max(needs[view.tensor], need);
    });
    kept.push_back(node);
  }
  if (folded.empty()) return std::nullopt;
  std::ranges::reverse(folded);
  std::ranges::reverse(kept);

  Graph folding = graph;
  std::erase_if(folding.nodes, [&](const Node& node) { return !makes_constants(node, constant); });
  folding.outputs = folded;
  remove_dead_nodes(folding);
  drop_unused(folding, [](const Value&) { return true; });

  graph.nodes = std::move(kept);
  for_each_view(folded, [&](const View& view) { graph.tensors[view.tensor].overwrites.reset(); });
  graph.inputs.insert(graph.inputs.end(), folded.begin(), folded.end());
  drop_unused(graph, [&](const Value& value) {
    return std::holds_alternative<View>(value) && constant[std::get<View>(value).tensor];
  });
  return folding;
}

}  // namespace tilefuse::graph
