#include "package/host/gpu_memory.h"

#include <algorithm>
#include <bit>

#include "runtime/cuda/stream.h"

namespace tilefuse::package {
namespace {

/// To one of eight sizes between two powers of two, so that sizes that creep up share blocks.
int64_t rounded(int64_t bytes) {
  constexpr uint64_t kLeastUnit = 512;
  const auto unit = static_cast<int64_t>(std::max(std::bit_floor<uint64_t>(bytes) / 8, kLeastUnit));
  return std::max<int64_t>((bytes + unit - 1) / unit, 1) * unit;
}

}  // namespace

std::shared_ptr<std::byte> GpuMemory::allocate(int64_t bytes) {
  constexpr runtime::CudaDriver::Result kOutOfMemory = 2;
  void* data = nullptr;
  bytes = rounded(bytes);
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = unused_.lower_bound(bytes);
        found != unused_.end() && found->first < 2 * bytes) {
      bytes = found->first;
      data = found->second;
      unused_.erase(found);
    }
  }
  if (data == nullptr) {
    const runtime::CudaStream context(device_, nullptr);
    const auto result = device_.driver().allocate(&data, bytes);
    if (result == kOutOfMemory) return nullptr;
    device_.driver().check(result, "allocating");
  }
  return {static_cast<std::byte*>(data), [self = shared_from_this(), bytes](std::byte* block) {
            const std::lock_guard lock(self->mutex_);
            // It goes before its equals, so that calls see the same addresses again and again.
            self->unused_.emplace_hint(self->unused_.lower_bound(bytes), bytes, block);
          }};
}

void GpuMemory::trim() noexcept {
  const runtime::CudaDriver& driver = device_.driver();
  const std::lock_guard lock(mutex_);
  // At exit the driver may be gone, and has then freed everything.
  void* previous = nullptr;
  if (!unused_.empty() && driver.get_context(&previous) == 0) {
    driver.set_context(device_.context());
    driver.synchronize_context();
    for (const auto& [bytes, data] : unused_) driver.free(data);
    driver.set_context(previous);
  }
  unused_.clear();
}

}  // namespace tilefuse::package
