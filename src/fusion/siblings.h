#pragma once

#include <vector>

#include "fusion/fuse.h"

namespace tilefuse::fusion {

/// Joins kernels that do not feed each other but have the same loops and read the same elements, so
/// that memory is read once.
void merge_siblings(const graph::Graph& graph, std::vector<Task>& tasks);

}  // namespace tilefuse::fusion
