#pragma once

#include "graph/call.h"

namespace tilefuse::graph {

/// a @ b, for matrices or equal batches of them, as a Matmul.
Val matmul(const Val& a, const Val& b);

/// Matmul, convolution and attention once more, for where no library can run them.
const Registry& plain_lowerings();

}  // namespace tilefuse::graph
