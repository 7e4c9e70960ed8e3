#pragma once

#include <cstdint>
#include <vector>

#include "tile/ir.h"

namespace tilefuse::cpu::testing {

/// A kernel whose every op has one right answer, whatever the order of evaluation.
struct RandomKernel {
  static constexpr int kPointers = 3;
  /// The bytes that may be touched after each pointer.
  static constexpr int64_t kReach = 1 << 19;

  tile::Module module;
  bool pointers_may_overlap = false;
  std::vector<uint64_t> scalars;  ///< The arguments that follow the pointers.
};

RandomKernel random_kernel(uint64_t seed);

}  // namespace tilefuse::cpu::testing
