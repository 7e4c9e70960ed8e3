#include <algorithm>
#include <utility>

#include "fusion/axes.h"
#include "fusion/fuse.h"
#include "graph/builder.h"
#include "symbolic/analysis.h"

namespace tilefuse::fusion {
namespace {

using graph::Val;

// Into how many parts each result's work should be cut.
int64_t parts_wanted(const graph::Node& node, const Limits& limits) {
  const graph::Loop& loop = *node.loop();
  const int kept = node.result().layout.rank();
  const Expr offset = node.operand(0).layout.offset_of(loop.indices[0]);
  int64_t results = 1;
  int64_t columns = 1;
  for (int i = 0; i < kept; ++i) {
    results *= std::max<int64_t>(loop.domain[i].hint(), 1);
    if (likely_stride(offset, {i, loop.domain[i]}) == 1) {
      columns = std::clamp<int64_t>(loop.domain[i].hint(), 1, limits.columns);
    }
  }
  const int64_t programs = (results + columns - 1) / columns;
  const int64_t work = sym::product(loop.domain).hint() / programs;
  return std::min(limits.programs / programs, work / limits.program_work);
}

// Outer reduced axes become axes of the partial results while there is room, and the next one is
// cut into chunks. That way no index is ever divided.
void split(graph::Builder& b, graph::Node node, int64_t parts) {
  const graph::Loop loop = *node.loop();
  const ScalarOp op = loop.as<graph::Reduce>()->op;
  const int kept = node.result().layout.rank();
  int cut = kept;
  for (; cut + 1 < loop.domain.size() && loop.domain[cut].hint() <= parts; ++cut) {
    parts /= std::max<int64_t>(loop.domain[cut].hint(), 1);
  }
  const Expr length = loop.domain[cut];
  // A count that divides the length needs no mask, and nor do whole vectors.
  constexpr int64_t kVector = 16;
  int64_t even = parts;
  while (length.constant() && even > parts / 2 && length.offset() % even != 0) --even;
  const bool exact = length.constant() && even > parts / 2;
  const Expr round = cut + 1 == loop.domain.size() ? kVector : 1;
  const Expr chunk = exact ? length.offset() / even : sym::ceil_div(length, round * parts) * round;

  Exprs sizes = loop.domain;
  sizes[cut] = chunk;
  sizes.insert(sizes.begin() + cut, length.constant() ? sym::ceil_div(length, chunk) : parts);
  const auto original = [&](Exprs i) {
    i[cut + 1] += i[cut] * chunk;
    i.erase(i.begin() + cut);
    return i;
  };
  const Val x = b.val(node.operand(0));
  const Val chunks = b.overlay(
      x, sizes,
      [&](const Exprs& i) {
        Exprs at = loop.indices[0];
        for (Expr& each : at) each = sym::substitute(each, original(i));
        return at;
      },
      [&](const Exprs& i) { return sym::less(original(i)[cut], length); },
      b.scalar(graph::identity_of(op, x.dtype()), x.dtype()));

  std::vector<int> inner;
  std::vector<int> outer;
  for (int axis = kept; axis < sizes.size(); ++axis) (axis > cut ? inner : outer).push_back(axis);
  const Val total = b.reduce(op, b.reduce(op, chunks, inner), outer);
  outer.insert(outer.end(), inner.begin(), inner.end());

  const Exprs& result_sizes = node.result().layout.sizes;
  node.op = graph::Loop{graph::Map{}, result_sizes, {sym::indices(result_sizes)}};
  node.operands = {squeeze(total, outer).view};
  b.add_node(std::move(node));
}

}  // namespace

void split_reductions(graph::Graph& graph, const LimitsOf& limits_of) {
  std::vector<graph::Node> nodes = std::exchange(graph.nodes, {});
  graph::Builder builder(graph);
  for (graph::Node& node : nodes) {
    if (node.loop() != nullptr && node.loop()->as<graph::Reduce>() != nullptr) {
      const Device device = graph.tensors[node.result().tensor].device;
      if (const int64_t parts = parts_wanted(node, limits_of(device)); parts > 1) {
        builder.begin(node.source, device);
        split(builder, std::move(node), parts);
        continue;
      }
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace tilefuse::fusion
