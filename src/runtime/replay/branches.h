#pragma once

#include <span>

#include "runtime/frame.h"
#include "runtime/precision.h"

namespace tilefuse::runtime {

/// Records matmuls that follow one another, and are independent, as parallel branches of a CUDA
/// graph. A small matmul fills only part of a GPU, so a layer's projections then take the time of
/// one. Gives how many of the steps it has recorded, which is 0 unless that is at least two.
int record_branches(std::span<const Step> steps, std::span<void* const> spare_streams,
                    const MatmulPrecision& precision, Frame& frame);

}  // namespace tilefuse::runtime
