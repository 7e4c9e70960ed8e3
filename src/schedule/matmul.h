#pragma once

#include "fusion/contraction.h"
#include "schedule/schedule.h"

namespace tilefuse::schedule {

/// What a matmul's blocks are fitted to.
struct Processor {
  int vector_bytes = 0;
  int vector_registers = 0;
  int threads = 1;
};

/// A product, with the nest that `fusion::fuse_matmuls` gave it.
Kernel schedule_matmul(const graph::Graph& graph, const fusion::Contraction& product,
                       const fusion::Nest& nest, const Processor& processor);

/// How many columns each panel should have, if the product's right operand is packed ahead.
int64_t panel_width(const fusion::Contraction& product, const Processor& processor);

/// How much of a planar convolution's input each of that kernel's programs copies.
int64_t likely_patch_bytes(const fusion::Contraction& product, const Processor& processor);

}  // namespace tilefuse::schedule
