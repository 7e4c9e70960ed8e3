#pragma once

#include "graph/graph.h"
#include "graph/source.h"

namespace tilefuse::graph {

/// Decomposes every call into primitives. A call that has no lowering becomes a Fallback, or under
/// `strict` a UserError that names the op.
Graph lower(const source::Graph& source, bool strict);

}  // namespace tilefuse::graph
