#pragma once

#include <vector>

#include "fusion/nest.h"

namespace tilefuse::schedule {

/// How a nest is laid over a GPU's programs and threads.
struct GpuTiling {
  fusion::Nest nest;            ///< With one axis for each axis of the tile.
  std::vector<int64_t> blocks;  ///< By axis.
  bool looped = false;          ///< Whether the reduced axis may be longer than its block.
  int num_warps = 1;
  int most_warps = 1;  ///< With more, threads would hold less than a vector each.
  int num_stages = 1;  ///< How many trips of a loop have their loads in flight at once.

  /// How many programs it takes.
  sym::Expr programs() const;
};

GpuTiling choose_gpu_tiling(const fusion::Nest& nest);

}  // namespace tilefuse::schedule
