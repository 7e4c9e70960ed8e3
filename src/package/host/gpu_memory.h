#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/cuda/device.h"

namespace tilefuse::package {

/// GPU memory for the work of one stream. Asking the driver is slow and freeing waits for the
/// device, so a block that is released is kept for later work, which the stream runs in order.
class GpuMemory : public std::enable_shared_from_this<GpuMemory> {
 public:
  explicit GpuMemory(runtime::CudaDevice& device) : device_(device) {}
  ~GpuMemory() { trim(); }
  GpuMemory(const GpuMemory&) = delete;
  GpuMemory& operator=(const GpuMemory&) = delete;

  /// Gives null if the device has no room. The block keeps this alive.
  std::shared_ptr<std::byte> allocate(int64_t bytes);
  /// Gives the blocks that are not in use back to the driver.
  void trim() noexcept;

 private:
  runtime::CudaDevice& device_;
  std::mutex mutex_;
  std::multimap<int64_t, std::byte*> unused_;  ///< By size.
};

}  // namespace tilefuse::package
