#include "fusion/group.h"

#include <algorithm>

#include "support/error.h"
#include "symbolic/analysis.h"

namespace tilefuse::fusion {

Group::Group(const graph::Graph& graph, int root) : graph_(&graph) {
  const graph::Loop& loop = *graph.nodes[root].loop();
  const auto* reduce = loop.as<graph::Reduce>();
  const auto* scan = loop.as<graph::Scan>();
  const int rank = static_cast<int>(loop.domain.size());
  Exprs index;
  for (int i = 0; i < rank; ++i) {
    const bool reduced =
        (reduce != nullptr && i >= rank - reduce->axes) || (scan != nullptr && i == scan->axis);
    index.push_back(add_axis(loop.domain[i], reduced));
  }
  add_instance(root, std::move(index), 1, true);
}

Expr Group::add_axis(const Expr& extent, bool reduced) {
  if (extent == 1) return 0;
  axes_.push_back({next_id_++, extent, reduced});
  return axes_.back().index();
}

void Group::add_instance(int node, Exprs index, const Expr& condition, bool stored) {
  const graph::Node& added = graph_->nodes[node];
  for (const graph::Lookup& lookup : added.loop()->lookups()) {
    index.push_back(Expr::index(next_id_++, lookup.bound));
  }
  instances_.push_back(
      {node, std::move(index), condition, stored, std::vector<int>(added.operands.size(), -1)});
}

bool Group::reduces() const { return std::ranges::any_of(axes_, &Axis::reduced); }

Exprs Group::view_index(Use use) const {
  Exprs index = node_of(use).loop()->indices[use.operand];
  for (Expr& each : index) each = sym::substitute(each, instances_[use.instance].index);
  return index;
}

Expr Group::offset(Use use) const {
  return node_of(use).operand(use.operand).layout.offset_of(view_index(use));
}

Expr Group::condition(Use use) const {
  const Instance& instance = instances_[use.instance];
  const auto* choose = node_of(use).loop()->as<graph::Choose>();
  if (choose == nullptr) return instance.condition;
  const Expr chosen = sym::substitute(choose->condition, instance.index);
  return instance.condition * (use.operand == 0 ? chosen : 1 - chosen);
}

std::optional<Exprs> Group::element(Use use) const {
  const graph::View& view = node_of(use).operand(use.operand);
  auto index = graph::locate(view.layout, graph_->tensors[view.tensor].layout);
  if (!index) return std::nullopt;
  const Exprs at = view_index(use);
  for (Expr& each : *index) each = sym::recombine(sym::substitute(each, at));
  return index;
}

Expr Group::store_offset(const Instance& instance) const {
  const graph::Node& node = graph_->nodes[instance.node];
  if (const auto* scatter = node.loop()->as<graph::Scatter>()) {
    return sym::recombine(sym::substitute(scatter->offset, instance.index));
  }
  const graph::Layout& layout = node.result().layout;
  return layout.offset_of({instance.index.begin(), instance.index.begin() + layout.rank()});
}

void Group::untangle(Use use) {
  if (graph_->nodes[root()].loop()->as<graph::Scan>() != nullptr) return;
  while (const auto rewrite = split_axis_for(offset(use), axes_, next_id_)) {
    for (Instance& instance : instances_) {
      for (Expr& each : instance.index) each = (*rewrite)(each);
      instance.condition = (*rewrite)(instance.condition);
    }
  }
}

void Group::reduce_all_but(const std::vector<int>& kept) {
  for (Axis& axis : axes_) axis.reduced = std::ranges::count(kept, axis.id) == 0;
}

void Group::absorb(int node, const std::vector<Use>& uses, const Expr& condition, bool stored) {
  Exprs index = element(uses.front()).value();
  const graph::Loop& loop = *graph_->nodes[node].loop();
  if (const auto* reduce = loop.as<graph::Reduce>()) {
    const Exprs extents(loop.domain.end() - reduce->axes, loop.domain.end());
    if (!reduces()) {
      for (const Expr& extent : extents) add_axis(extent, true);
    }
    // Any pairing of the two boxes' points would be right. Both in memory order is the one under
    // which an element that is used twice is computed once.
    std::vector<Axis> reduced = axes_;
    std::erase_if(reduced, [](const Axis& axis) { return !axis.reduced; });
    const Expr written = store_offset(instances_.front());
    std::ranges::stable_sort(reduced, std::greater{},
                             [&](const Axis& axis) { return likely_stride(written, axis); });
    Expr position = 0;
    for (const Axis& axis : reduced) position = position * axis.extent + axis.index();
    for (const Expr& each : sym::unflatten(position, extents)) index.push_back(each);
  }
  for (const Use use : uses) {
    instances_[use.instance].operands[use.operand] = static_cast<int>(instances_.size());
  }
  add_instance(node, std::move(index), condition, stored);
}

}  // namespace tilefuse::fusion
