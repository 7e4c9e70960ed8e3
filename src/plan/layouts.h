#pragma once

#include "graph/graph.h"
#include "plan/options.h"

namespace tilefuse::plan {

/// Rewrites matmuls and convolutions into the forms that their device runs fastest. With frozen
/// weights, that includes forms which are worth having only if weights are prepared just once.
void choose_layouts(graph::Graph& graph, const Options& options);

}  // namespace tilefuse::plan
