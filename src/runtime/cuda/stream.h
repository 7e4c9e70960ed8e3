#pragma once

#include <array>
#include <cstddef>
#include <functional>

#include "runtime/cuda/device.h"

namespace tilefuse::runtime {

/// A stream in use on this thread. While it lives, its device's context is the current one.
class CudaStream {
 public:
  CudaStream(CudaDevice& device, void* handle);
  ~CudaStream();
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  CudaDevice& device() const { return device_; }
  int index() const { return device_.index(); }
  void* handle() const { return handle_; }

  /// `params` points to each of the kernel's parameters, Triton's hidden ones included.
  void launch(const CudaCode& code, void* function, std::array<int64_t, 3> grid, void** params);
  /// Either end may be on the host.
  void copy(std::byte* to, const std::byte* from, int64_t bytes);
  void clear(std::byte* to, int64_t bytes);
  void synchronize();
  /// Has what is queued on `later` from now on wait for all that `earlier` has now.
  void order(void* earlier, void* later);
  /// Whether work is being recorded into a CUDA graph rather than run.
  bool capturing() const;
  /// The seconds that the device takes over the work that `queue` adds.
  double time(const std::function<void()>& queue);

 private:
  CudaDevice& device_;
  const CudaDriver& driver_;
  void* handle_;
  void* previous_context_ = nullptr;
};

}  // namespace tilefuse::runtime
