#pragma once

#include <map>
#include <set>

#include "splice/cover.h"
#include "splice/pointwise.h"
#include "tile/builder.h"

namespace tilefuse::splice {

/// A pointwise neighbour, restated for the lanes of one access of a kernel.
struct Site {
  /// Each lane takes the point at which `statement`, a load or a store of the neighbour, reaches
  /// the element that the access reaches. Refuses unless that statement is dense.
  Site(const Pointwise& neighbour, int statement, const Access& access);

  /// Where the neighbour's statement is made in each lane.
  const Expr& offset(int statement) const { return *fusion::offset_of(nest.body[statement]); }

  Access access;
  Chart chart;
  fusion::Nest nest;  ///< Over the access's variables and the chart's coordinates.
  /// The elements that the statement reaches, and which of them each lane has.
  Expr first;
  Expr count;
  Expr position;

  /// Whether every lane that passes the access's mask is known to have a point.
  bool is_inside = false;
  /// Loads of the neighbour that are not made, since the kernel has their values.
  std::map<int, tile::Value> given;
  /// The stores of the neighbour that are made.
  std::set<int> stores;
};

/// Writes a site's work into a body of the kernel, which gains the parameters that it needs.
/// `mask` is the access's own. Gives the value that the store `result` would write, if there is
/// one.
tile::Value emit_site(const graph::Graph& graph, Kernel& kernel, int config,
                      const Pointwise& neighbour, const Site& site, tile::Builder& builder,
                      tile::Value mask, Premises& premises, std::optional<int> result = {});

}  // namespace tilefuse::splice
