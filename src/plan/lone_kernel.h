#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plan/inspection.h"

namespace tilefuse::plan {

/// One launch, taken out of its Program and given fixed sizes.
struct LoneKernel {
  /// With a buffer, it points that many bytes into it. Else it is the number, as a launch has it.
  using Argument = std::pair<std::optional<int>, int64_t>;

  std::string name;
  Device device;
  cuda::Request request;  ///< Its text and launch options.
  std::vector<runtime::Param> params;
  std::array<int64_t, 3> grid{};
  int64_t work = -1;
  std::vector<std::pair<DType, int64_t>> buffers;  ///< Each with its number of elements.
  std::vector<Argument> arguments;
};

/// The first launch of each kernel that the Program has, at the sizes that it was compiled for.
/// Kernels that follow pointers in memory cannot run on made-up data, and are left out.
std::vector<LoneKernel> lone_kernels(const Inspection& inspection, const runtime::Program& program);

/// A Program whose inputs are the kernel's buffers, and whose one step launches it.
runtime::Program compile_alone(const LoneKernel& kernel, std::shared_ptr<cuda::Compiler> cuda);

}  // namespace tilefuse::plan
