#pragma once

#include "runtime/frame.h"
#include "runtime/precision.h"

namespace tilefuse::runtime {

/// Through cuBLASLt on a GPU where it applies, and through the host otherwise.
void run_matmul(const Matmul& matmul, const MatmulPrecision& precision, Frame& frame);

}  // namespace tilefuse::runtime
