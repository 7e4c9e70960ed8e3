#pragma once

#include <functional>

#include "graph/graph.h"

/// Passes that fit a GPU's matmuls to cuBLASLt.
namespace tilefuse::graph {

/// Has a matmul apply the activation that is the only reader of its result.
void absorb_activations(Graph& graph);

/// Pads or splits a large matmul so that the rows in memory are multiples of 16 bytes long, without
/// which it cannot use the fastest kernels. The copies that this takes fuse with their neighbours,
/// but with `stores_products` each product is still written whole.
void align_matmuls(Graph& graph, const std::function<bool(Device)>& is_gpu, bool stores_products);

}  // namespace tilefuse::graph
