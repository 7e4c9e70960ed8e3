#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <vector>

#include "runtime/executable.h"

namespace tilefuse::plan {
struct Inspection;
}

namespace tilefuse::bindings {

/// A dict with the fields of `tilefuse._inspect.recording.GraphCall` that the core knows. Without
/// an inspection, it has only what the Program says.
nanobind::dict describe_call(const runtime::Executable& executable,
                             const plan::Inspection* inspection,
                             std::span<const runtime::StepRecord> records,
                             const std::vector<int64_t>& values);

/// For each kernel, a dict of the arguments of `tilefuse._inspect.kernel_script.run`.
nanobind::list describe_kernels(const plan::Inspection& inspection,
                                const runtime::Program& program);

}  // namespace tilefuse::bindings
