#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "runtime/cuda/driver.h"
#include "runtime/kernel.h"

namespace tilefuse::runtime {

class CudaBlas;

/// One GPU and its primary context, which PyTorch uses too. Like the context, it lasts as long as
/// the process.
class CudaDevice {
 public:
  struct Function {
    void* module = nullptr;
    void* handle = nullptr;
    std::string refusal;  ///< Why this device cannot run it, if it cannot.
    /// Whether it must never be unloaded, since a caller's CUDA graph may hold on to it.
    mutable std::atomic<bool> stays = false;
  };

  static CudaDevice& get(int index);

  const CudaDriver& driver() const { return driver_; }
  int index() const { return index_; }
  void* context() const { return context_; }
  int attribute(int which) const;

  // These three need the context to be current.

  /// Equal cubins share one copy.
  std::shared_ptr<const Function> load(const CudaCode& code);
  /// Unloads the code that nobody holds, for which the driver waits until it has stopped running.
  void unload_unused();
  CudaBlas& blas();

 private:
  explicit CudaDevice(int index);

  const CudaDriver& driver_;
  int index_;
  int handle_ = 0;
  void* context_ = nullptr;

  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Function>> functions_;
  std::once_flag blas_once_;
  std::shared_ptr<CudaBlas> blas_;
};

}  // namespace tilefuse::runtime
