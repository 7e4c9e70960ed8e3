#pragma once

#include <vector>

#include "fusion/fuse.h"

/// Passes that join kernels of which neither needs the other to have finished.
namespace tilefuse::fusion {

/// Joins kernels that have the same loops and read the same elements, so that those are read once.
void merge_siblings(const graph::Graph& graph, std::vector<Task>& tasks);

/// Has a kernel that reduces rows also make the partial sums of columns that `split_reductions` cut
/// into bands for it. That makes one pass of a norm's backward.
void merge_bands(const graph::Graph& graph, std::vector<Task>& tasks, const LimitsOf& limits_of);

/// Joins kernels that have nothing in common, where a launch costs more than their work.
void merge_small_kernels(const graph::Graph& graph, std::vector<Task>& tasks,
                         const LimitsOf& limits_of);

}  // namespace tilefuse::fusion
