#pragma once

#include <string>

#include "graph/call.h"

namespace tilefuse::graph {

/// Every op that has a lowering.
const Registry& lowerings();

/// Whether an op is a matmul, a convolution, attention or a collective.
bool is_library_op(const std::string& name);

// One per file of this folder.
void add_activations(Registry& registry);
void add_arithmetic(Registry& registry);
void add_creation(Registry& registry);
void add_indexing(Registry& registry);
void add_library(Registry& registry);
void add_movement(Registry& registry);
void add_normalization(Registry& registry);
void add_reductions(Registry& registry);
void add_scalars(Registry& registry);

// What several files share.

/// Keeps the reduced axes, with length 1.
Val sum(const Val& x, const std::vector<int>& axes);
Val mean(const Val& x, const std::vector<int>& axes);
/// The number of elements along these axes.
Expr count(const Val& x, const std::vector<int>& axes);
Val sigmoid(const Val& x);

}  // namespace tilefuse::graph
