#include "runtime/torch/profiler.h"

#include <memory>

#include "runtime/frame.h"
#include "runtime/shared_library.h"

namespace tilefuse::runtime {
namespace {

struct Ranges {
  int32_t (*start)(const char* name, void* keywords, const void* inputs, uint64_t count,
                   void** range) = nullptr;
  int32_t (*end)(void* range) = nullptr;

  Ranges() {
    const SharedLibrary torch = SharedLibrary::loaded({"libtorch_cpu.so"}).value();
    torch.bind(start, "aoti_record_function_start");
    torch.bind(end, "aoti_record_function_end");
  }
};

}  // namespace

void TorchProfiler::around(int step, Frame& frame, const std::function<void()>& run) {
  static const Ranges ranges;
  void* started = nullptr;
  ranges.start(frame.program().steps[step].name.c_str(), nullptr, nullptr, 0, &started);
  const std::unique_ptr<void, int32_t (*)(void*)> range(started, ranges.end);
  run();
}

}  // namespace tilefuse::runtime
