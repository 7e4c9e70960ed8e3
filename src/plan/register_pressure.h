#pragma once

#include <string>
#include <vector>

#include "plan/kernel_compiler.h"

namespace tilefuse::plan {

/// Whether it is a GPU kernel that keeps values in memory for want of registers.
bool spills(const runtime::Kernel& kernel);

struct Relieved {
  int position = 0;  ///< In the compiler's kernels.
  std::string note;  ///< What more warps did for it, if it was given any.
};

/// Compiles the jobs. One that needs many registers is compiled again with more warps, as far as it
/// allows, so that each thread holds less.
std::vector<Relieved> compile_with_relief(KernelCompiler& compiler, std::vector<KernelJob> jobs);

}  // namespace tilefuse::plan
