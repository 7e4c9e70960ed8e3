#pragma once

#include <functional>

#include "graph/graph.h"
#include "graph/source.h"

namespace tilefuse::graph {

/// Whether something will run a Matmul or a LibraryCall as it stands.
using CanStay = std::function<bool(const Graph&, const Node&)>;

/// Decomposes every call into primitives. A call that has no lowering becomes a Fallback, or under
/// `strict` a UserError that names the op. If there is a `can_stay`, there is no library, and the
/// calls that it refuses are decomposed further.
Graph lower(const source::Graph& source, bool strict, const CanStay& can_stay = {});

}  // namespace tilefuse::graph
