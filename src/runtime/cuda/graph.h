#pragma once

#include <functional>
#include <memory>

#include "runtime/cuda/stream.h"

namespace tilefuse::runtime {

/// Work that was recorded from a stream, and that one launch repeats.
class CudaGraph {
 public:
  /// Records, without running it, what `queue` adds to `stream`, which nothing else may be using.
  CudaGraph(const CudaStream& stream, const std::function<void()>& queue);
  ~CudaGraph();
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  void launch(const CudaStream& stream) const;

 private:
  const CudaDriver& driver_;
  void* handle_ = nullptr;
};

}  // namespace tilefuse::runtime
