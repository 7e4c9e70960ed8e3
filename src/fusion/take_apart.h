#pragma once

#include <vector>

#include "fusion/fuse.h"

namespace tilefuse::fusion {

enum class Pieces : uint8_t {
  Two,    ///< Cut where little has to pass through memory.
  PerOp,  ///< As eager runs it.
};

/// Kernels that together do the task's work, in its place, or none if it cannot be cut. The graph
/// gains the tensors that pass between them.
std::vector<Task> take_apart(graph::Graph& graph, const Task& task, Pieces pieces);

}  // namespace tilefuse::fusion
