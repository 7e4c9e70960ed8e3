#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>

#include "runtime/cpu_kernel.h"
#include "runtime/frame.h"

namespace tilefuse::runtime {

/// A Kernel that is ready to run on one device. Many threads may launch it at once.
class LoadedKernel {
 public:
  /// A GPU is not touched until the first use.
  LoadedKernel(Kernel kernel, Device device);

  const Kernel& kernel() const { return kernel_; }
  /// Why the device cannot run it, or nothing if it can.
  std::string_view refusal(Frame& frame) const;
  /// `arguments` are the launch's, and `work` is as for CpuKernel::launch.
  void launch(std::span<const int64_t> arguments, std::array<int64_t, 3> grid, int64_t work,
              Frame& frame) const;

 private:
  const CudaDevice::Function& function(Frame& frame) const;

  Kernel kernel_;
  Device device_;
  std::optional<CpuKernel> cpu_;
  mutable std::mutex mutex_;
  mutable std::atomic<bool> is_loaded_ = false;
  mutable std::shared_ptr<const CudaDevice::Function> function_;
};

}  // namespace tilefuse::runtime
