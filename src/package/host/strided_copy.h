#pragma once

#include "runtime/cuda/stream.h"
#include "runtime/host.h"

namespace tilefuse::package {

/// Copies between tensors of the same dtype and sizes, whatever their strides and alignment.
void copy_on_cpu(const runtime::TensorInfo& to, const runtime::TensorInfo& from);
void copy_on_gpu(const runtime::TensorInfo& to, const runtime::TensorInfo& from,
                 runtime::CudaStream& stream);

}  // namespace tilefuse::package
