#pragma once

#include <span>

#include "runtime/host.h"

namespace tilefuse::runtime {

struct Footprint {
  TensorInfo tensor;
  bool written = false;
  int group = 0;  ///< Tensors of one group are allowed to overlap.
};

/// Whether each written tensor is apart from those of all other groups. It tells apart views that
/// interleave, such as two ranges of columns of one matrix.
bool writes_are_apart(std::span<const Footprint> tensors);

}  // namespace tilefuse::runtime
