#pragma once

#include "runtime/kernel.h"

namespace tilefuse::cuda {

/// Fills in the code's registers and spills from its cubin. That needs no GPU.
void read_resources(runtime::CudaCode& code);

}  // namespace tilefuse::cuda
