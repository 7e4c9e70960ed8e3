#include "runtime/cuda/graph.h"

namespace tilefuse::runtime {

CudaGraph::CudaGraph(const CudaStream& stream, const std::function<void()>& queue)
    : driver_(stream.device().driver()) {
  const auto check = [&](CudaDriver::Result result) { driver_.check(result, "recording a graph"); };
  void* recorded = nullptr;
  // In the relaxed mode, this thread and others may go on allocating memory and loading code.
  check(driver_.begin_capture(stream.handle(), CudaDriver::kCaptureRelaxed));
  try {
    queue();
  } catch (...) {
    if (driver_.end_capture(stream.handle(), &recorded) == 0) driver_.destroy_graph(recorded);
    throw;
  }
  check(driver_.end_capture(stream.handle(), &recorded));
  const CudaDriver::Result result = driver_.instantiate_graph(&handle_, recorded, 0);
  driver_.destroy_graph(recorded);
  check(result);
}

CudaGraph::~CudaGraph() {
  // A garbage collector may get here in the middle of a caller's own capture, which must survive.
  const RelaxedCapture relaxed(driver_);
  driver_.destroy_instance(handle_);
}

void CudaGraph::launch(const CudaStream& stream) const {
  driver_.check(driver_.launch_graph(handle_, stream.handle()), "replaying a graph");
}

}  // namespace tilefuse::runtime
