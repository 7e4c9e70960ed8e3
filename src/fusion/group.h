#pragma once

#include <optional>
#include <vector>

#include "fusion/axes.h"
#include "fusion/nest.h"
#include "graph/graph.h"

namespace tilefuse::fusion {

/// A node, evaluated in a group at one index of its loop.
struct Instance {
  int node = 0;
  /// In terms of the group's axes: one for each axis of the node's loop, then one for each lookup.
  Exprs index;
  Expr condition;  ///< Where its value is needed.
  bool stored = false;
  std::vector<int> operands;  ///< For each, the instance that computes it, or -1 to load it.
};

/// Operand `operand` of an instance.
struct Use {
  int instance = 0;
  int operand = 0;
};

/// A kernel as it grows, from the last node in it toward that node's producers.
class Group {
 public:
  Group(const graph::Graph& graph, int root);

  int root() const { return instances_.front().node; }
  const std::vector<Axis>& axes() const { return axes_; }
  const std::vector<Instance>& instances() const { return instances_; }
  bool reduces() const;

  /// Where in its tensor's memory a use reads, and under what condition.
  Expr offset(Use use) const;
  Expr condition(Use use) const;
  /// The index in its tensor of the element that a use reads, if it can be expressed.
  std::optional<Exprs> element(Use use) const;
  /// Where in its result an instance writes.
  Expr store_offset(const Instance& instance) const;

  /// Splits axes until a use's offset has no division that splitting can remove.
  void untangle(Use use);
  /// Makes the axes other than `kept` the reduced ones.
  void reduce_all_but(const std::vector<int>& kept);
  /// Computes the node that gives `uses` in place of loading it. They all read one element.
  /// A Reduce runs over the reduced axes, which are added if there are none.
  void absorb(int node, const std::vector<Use>& uses, const Expr& condition, bool stored);

  Nest build() const;

 private:
  const graph::Node& node_of(Use use) const { return graph_->nodes[instances_[use.instance].node]; }
  Exprs view_index(Use use) const;
  Expr add_axis(const Expr& extent, bool reduced);
  void add_instance(int node, Exprs index, const Expr& condition, bool stored);

  const graph::Graph* graph_;
  std::vector<Axis> axes_;
  std::vector<Instance> instances_;  // Consumers come before their producers.
  int next_id_ = 0;
};

}  // namespace tilefuse::fusion
