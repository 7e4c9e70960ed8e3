#pragma once

#include <vector>

#include "fusion/nest.h"
#include "schedule/cpu_tiling.h"

namespace tilefuse::schedule {

/// A load or a store of rows that are found by looked-up indices, which no processor can foresee.
/// A kernel prefetches the rows that it will reach `distance` further along an axis.
struct Lookahead {
  int access = 0;            ///< Its statement.
  std::vector<int> lookups;  ///< The Resolve statements that it needs.
  fusion::Axis axis;
  int64_t distance = 1;
};

std::vector<Lookahead> choose_lookaheads(const fusion::Nest& nest, const CpuTiling& tiling);

}  // namespace tilefuse::schedule
