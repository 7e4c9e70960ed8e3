#include "runtime/torch/threads.h"

#include "runtime/shared_library.h"
#include "support/error.h"

namespace tilefuse::runtime {

TorchThreads::TorchThreads() {
  const auto torch = SharedLibrary::loaded({"libtorch_cpu.so"});
  if (!torch) fail(ErrorKind::Runtime, "PyTorch is not loaded: import torch first");
  torch->bind(get_num_threads_, "torch_get_num_threads");
  torch->bind(parallel_for_, "torch_parallel_for");
}

int TorchThreads::count() const {
  uint32_t count = 1;
  TF_CHECK(get_num_threads_(&count) == 0);
  return static_cast<int>(count);
}

void TorchThreads::parallel_for(int64_t total, Task task, void* context) {
  TF_CHECK(parallel_for_(0, total, 1, task, context) == 0);
}

}  // namespace tilefuse::runtime
