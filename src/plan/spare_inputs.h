#pragma once

#include <span>
#include <vector>

#include "splice/splice.h"

namespace tilefuse::plan {

/// Has a kernel write its result over a large input that it is the last to read. `spare` are the
/// positions of the inputs that the caller can give up. Gives the results that now overwrite one.
///
/// The tasks must be final: the graph's nodes, in their own order, may no longer be safe to run.
std::vector<graph::TensorId> overwrite_spare_inputs(graph::Graph& graph,
                                                    const std::vector<splice::Task>& tasks,
                                                    std::span<const int> spare);

}  // namespace tilefuse::plan
