#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <thread>

#include "package/host/gpu_memory.h"
#include "package/host/thread_pool.h"
#include "runtime/host.h"
#include "runtime/replay/lane.h"

namespace tilefuse::package {

/// The host where there is no framework. Its tensors may outlive it.
class PlainHost final : public runtime::Host {
 public:
  using Tensor = runtime::Tensor;

  /// Makes a CUDA stream this thread's, for as long as it lives.
  class OnStream {
   public:
    explicit OnStream(void* stream);
    ~OnStream();
    OnStream(const OnStream&) = delete;
    OnStream& operator=(const OnStream&) = delete;

   private:
    void* previous_;
  };

  explicit PlainHost(int threads);

  /// A tensor of memory that it does not own.
  static Tensor wrap(std::byte* data, Device device, const runtime::Layout& layout);
  /// A dense copy on any device. One on the CPU is complete when this returns.
  Tensor copy_to(Device device, const Tensor& tensor);
  /// Null if this thread's stream cannot have CUDA graphs.
  runtime::Lanes* lanes();

  runtime::Threads& threads() override { return threads_; }
  void* stream(Device device) override;
  Tensor allocate(Device device, const runtime::Layout& layout) override;
  Tensor view(const Tensor& base, int64_t offset, const runtime::Layout& layout) override;
  runtime::TensorInfo describe(const Tensor& tensor) override;
  void copy(const Tensor& to, const Tensor& from) override;
  void zero(const Tensor& tensor) override;
  void matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& addend,
              double alpha, double beta) override;
  std::vector<runtime::Value> call_library(const runtime::LibraryCall& call,
                                           std::span<runtime::LibraryArgument> arguments) override;

 private:
  struct StreamMemory {
    std::shared_ptr<GpuMemory> blocks;
    bool is_in_graphs = false;  ///< Whether graphs go on using the blocks that were released.
  };

  StreamMemory& memory_for(Device device, void* stream);
  std::shared_ptr<std::byte> allocate_on_gpu(Device device, int64_t bytes);
  runtime::CudaStream open_stream(Device device);
  Tensor dense_copy(const Tensor& tensor);

  ThreadPool threads_;
  runtime::Lanes lanes_;
  std::mutex mutex_;
  std::map<std::tuple<int, void*, std::thread::id>, StreamMemory> gpu_memory_;
  std::mt19937_64 random_{std::random_device()()};
};

}  // namespace tilefuse::package
