#include <algorithm>

#include "graph/passes.h"

namespace tilefuse::graph {
namespace {

// Whether `later` reads or replaces something that `earlier` makes.
bool follows(const Graph& graph, const Node& later, const Node& earlier) {
  bool found = false;
  for_each_view(earlier.results, [&](const View& made) {
    for_each_view(later.operands, [&](const View& read) { found |= read.tensor == made.tensor; });
    for_each_view(later.results, [&](const View& result) {
      found |= graph.tensors[result.tensor].overwrites == made.tensor;
    });
  });
  return found;
}

bool makes_new_tensors(const Graph& graph, const Node& node) {
  return std::ranges::all_of(node.results, [&](const Value& result) {
    const View* view = std::get_if<View>(&result);
    return view != nullptr && !graph.tensors[view->tensor].overwrites;
  });
}

// Whether it only computes tensors from its operands.
bool is_pure(const Graph& graph, const Node& node) {
  return std::holds_alternative<LibraryCall>(node.op) ||
         (makes_new_tensors(graph, node) &&
          (node.loop() != nullptr || std::holds_alternative<Uninitialized>(node.op) ||
           std::holds_alternative<Matmul>(node.op)));
}

}  // namespace

void overlap_collectives(Graph& graph) {
  const auto is_collective = [&](const Node& node) {
    return std::holds_alternative<Fallback>(node.op) && makes_new_tensors(graph, node) &&
           graph.source_ops[node.source].starts_with("_c10d_functional.");
  };
  const auto is_wait = [&](const Node& node) {
    return is_collective(node) &&
           graph.source_ops[node.source].starts_with("_c10d_functional.wait_tensor.");
  };
  if (std::ranges::none_of(graph.nodes, is_collective)) return;
  // Starts keep their order among themselves, since every rank must issue them alike.
  const auto must_precede = [&](const Node& earlier, const Node& later, const Node& passed) {
    const bool passable =
        is_pure(graph, passed) || is_wait(passed) || (is_collective(passed) && is_wait(earlier));
    return !passable || follows(graph, later, earlier);
  };

  std::vector<Node>& nodes = graph.nodes;
  for (auto start = nodes.begin(); start != nodes.end(); ++start) {
    if (!is_collective(*start) || is_wait(*start)) continue;
    auto place = start;
    while (place != nodes.begin() && !must_precede(place[-1], *start, place[-1])) --place;
    std::rotate(place, start, start + 1);
  }
  for (auto wait = nodes.end(); wait != nodes.begin();) {
    if (!is_wait(*--wait)) continue;
    auto place = wait + 1;
    while (place != nodes.end() && !must_precede(*wait, *place, *place)) ++place;
    std::rotate(wait, wait + 1, place);
  }
}

}  // namespace tilefuse::graph
