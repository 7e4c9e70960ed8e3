#pragma once

#include "graph/call.h"

namespace tilefuse::graph {

/// The type in which eager compares two operands. No result shows it: beside tensors of integers,
/// a real number has PyTorch's default dtype.
DType compared_type(const Call& c, const Arg& a, const Arg& b);

}  // namespace tilefuse::graph
