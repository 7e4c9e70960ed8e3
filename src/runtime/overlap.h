#pragma once

#include <span>

#include "runtime/host.h"

namespace tilefuse::runtime {

/// False only if no byte belongs to an element of both. It tells apart views that interleave, such
/// as two ranges of columns of one matrix.
bool may_overlap(const TensorInfo& a, const TensorInfo& b);

struct Footprint {
  TensorInfo tensor;
  bool written = false;
  int group = 0;  ///< Tensors of one group are allowed to overlap.
};

/// Whether each written tensor is apart from those of all other groups.
bool writes_are_apart(std::span<const Footprint> tensors);

}  // namespace tilefuse::runtime
