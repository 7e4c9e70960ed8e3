#pragma once

#include "schedule/schedule.h"

namespace tilefuse::schedule {

/// What a matmul's blocks are fitted to.
struct Processor {
  int vector_bytes = 0;
  int vector_registers = 0;
  int threads = 1;
};

/// A Matmul node, with the nest that `fusion::fuse_matmuls` gave it.
Kernel schedule_matmul(const graph::Graph& graph, const graph::Node& node, const fusion::Nest& nest,
                       const Processor& processor);

}  // namespace tilefuse::schedule
