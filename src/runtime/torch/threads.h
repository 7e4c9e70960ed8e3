#pragma once

#include "runtime/threads.h"

namespace tilefuse::runtime {

/// PyTorch's intra-op pool, so that `torch.set_num_threads` holds. It has no state of its own: any
/// number of threads may share one.
class TorchThreads final : public Threads {
 public:
  /// Throws a UserError unless PyTorch is loaded in this process.
  TorchThreads();

  int count() const override;
  void parallel_for(int64_t total, Task task, void* context) override;

 private:
  int32_t (*get_num_threads_)(uint32_t* count) = nullptr;
  int32_t (*parallel_for_)(int64_t begin, int64_t end, int64_t grain, Task task,
                           void* context) = nullptr;
};

}  // namespace tilefuse::runtime
