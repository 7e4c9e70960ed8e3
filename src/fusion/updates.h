#pragma once

#include <vector>

#include "fusion/fuse.h"

namespace tilefuse::fusion {

/// Joins a pointwise kernel that updates memory in place to the kernel that it has to wait for,
/// however far back that is. A graph writes its inputs back at its end, so this is what makes an
/// optimizer's step one pass over each parameter and its state, with no temporaries.
void merge_updates(const graph::Graph& graph, std::vector<Task>& tasks);

}  // namespace tilefuse::fusion
