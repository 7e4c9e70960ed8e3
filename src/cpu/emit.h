#pragma once

#include <vector>

#include "cpu/context.h"

namespace tilefuse::cpu {

/// Writes the entry point of runtime/cpu_abi.h into `context.code`.
void emit_kernel(Context& context, const Plan& plan);

}  // namespace tilefuse::cpu
