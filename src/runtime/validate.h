#pragma once

#include <cstddef>

#include "runtime/program.h"

namespace tilefuse::runtime {

/// The most axes of a tensor, and the most loops or axes in a tiling.
inline constexpr size_t kMostAxes = 64;
inline constexpr int kMostDevices = 128;
inline constexpr int kMostObjects = 1 << 20;

/// Throws a UserError unless the runtime can interpret the Program: all that it refers to exists,
/// and is alive when it is used. What its machine code does is taken on trust.
void validate(const Program& program);
void validate(const Kernel& kernel);

}  // namespace tilefuse::runtime
