#pragma once

#include "graph/graph.h"

namespace tilefuse::graph {

/// Drops the nodes whose results nobody can see.
void remove_dead_nodes(Graph& graph);

/// Drops each copy of a whole tensor where the original can serve in its place. Above all, an
/// update of a copy becomes an update in place once nothing needs the old contents.
void elide_copies(Graph& graph);

}  // namespace tilefuse::graph
