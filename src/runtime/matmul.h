#pragma once

#include "runtime/cuda/blas.h"
#include "runtime/frame.h"
#include "runtime/precision.h"

namespace tilefuse::runtime {

Gemm gemm_of(const Matmul& matmul, const Frame& frame);

/// Through cuBLASLt on a GPU where it applies, and through the host otherwise.
void run_matmul(const Matmul& matmul, const MatmulPrecision& precision, Frame& frame);

}  // namespace tilefuse::runtime
