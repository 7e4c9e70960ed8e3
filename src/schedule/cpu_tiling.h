#pragma once

#include <vector>

#include "fusion/nest.h"

namespace tilefuse::schedule {

/// An axis, and how much of it one program takes. A reduced axis is taken whole.
struct Blocked {
  fusion::Axis axis;
  int64_t block = 1;
  bool changes_first = false;  ///< From one program to the next, though it is not the last axis.
  /// If it is not 0, a reduced axis is a loop around the tile, which takes this many rows a trip.
  int64_t rows_per_trip = 0;

  bool in_tile() const { return axis.reduced ? rows_per_trip == 0 : block > 1; }
  sym::Expr programs() const { return axis.reduced ? 1 : sym::ceil_div(axis.extent, block); }
};

struct CpuTiling {
  std::vector<Blocked> loops;  ///< From outermost to innermost.
  /// Each program goes through these in order, because writes along them may collide.
  std::vector<fusion::Axis> serial = {};
  bool streams = false;  ///< Whether its stores pass the caches by.
};

CpuTiling choose_cpu_tiling(const graph::Graph& graph, const fusion::Nest& nest, int threads);

}  // namespace tilefuse::schedule
