#pragma once

#include <vector>

#include "splice/splice.h"

namespace tilefuse::plan {

/// Joins whole generated kernels: updates in place, siblings, sums of bands, and small ones.
void merge_kernels(const graph::Graph& graph, std::vector<splice::Task>& tasks,
                   const fusion::LimitsOf& limits_of);

}  // namespace tilefuse::plan
