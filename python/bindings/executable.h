#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "cuda/compiler.h"
#include "runtime/executable.h"

namespace tilefuse::bindings {

/// A `tilefuse._core.Executable` that runs `program` on PyTorch's tensors.
///
/// `constants` has one value per entry of Program::constants. `fallback(id, operands)` runs a
/// Fallback step and returns a list with one value per result. The specializer may be null if the
/// Program lacks no variant. It is called without the GIL, by one thread at a time, and destroyed
/// with the GIL.
nanobind::object make_executable(runtime::Program program,
                                 std::shared_ptr<runtime::Specializer> specializer,
                                 const nanobind::list& constants, nanobind::object fallback);

/// Calls such an executable, and gives the steps that ran in place of the outputs.
std::vector<runtime::StepRecord> steps_of_call(nanobind::handle executable,
                                               const nanobind::list& args);

/// Compiles with Triton. It may be used on any thread, with or without the GIL.
std::shared_ptr<cuda::Compiler> make_cuda_compiler();

}  // namespace tilefuse::bindings
