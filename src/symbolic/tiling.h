#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "symbolic/tape.h"

namespace tilefuse::sym {

/// Families of strided boxes of integers, as plain data. Every number is a slot of `tape`.
struct Tiling {
  struct Loop {
    Slot counter = 0;  ///< A symbol that runs from 0 up to `extent`.
    Slot extent = 0;
  };

  struct Axis {
    Slot stride = 0;  ///< It does not depend on the loops.
    Slot count = 0;   ///< A box is empty if any is 0 or less.
  };

  /// For each trip of the loops, the box of all start + sum(i * stride) with 0 <= i < count.
  struct Boxes {
    std::vector<Loop> loops;
    Slot start = 0;
    std::vector<Axis> axes;
  };

  Tape tape;
  std::vector<Slot> inputs;  ///< The symbols that are not counters.
  std::vector<Boxes> families;
  Slot size = 0;
};

/// Past this many boxes, `is_exact` gives up.
inline constexpr int64_t kMostBoxes = int64_t{1} << 18;

/// True only if the boxes hold each integer from 0 up to `size` once, and no other. It takes time
/// in proportion to the number of boxes, whatever their volume.
bool is_exact(const Tiling& tiling, std::span<const int64_t> inputs);

}  // namespace tilefuse::sym
