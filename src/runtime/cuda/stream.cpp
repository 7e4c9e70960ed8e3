#include "runtime/cuda/stream.h"

#include <limits>
#include <memory>

namespace tilefuse::runtime {
namespace {

using Event = std::unique_ptr<void, CudaDriver::Result (*)(void*)>;

Event make_event(const CudaDriver& driver, unsigned flags) {
  void* event = nullptr;
  driver.check(driver.create_event(&event, flags), "creating an event");
  return {event, driver.destroy_event};
}

}  // namespace

CudaStream::CudaStream(CudaDevice& device, void* handle)
    : device_(device), driver_(device.driver()), handle_(handle) {
  driver_.check(driver_.get_context(&previous_context_), "selecting the device");
  if (previous_context_ != device.context()) {
    driver_.check(driver_.set_context(device.context()), "selecting the device");
  }
}

CudaStream::~CudaStream() {
  // The current context is also the host's current device.
  if (previous_context_ != device_.context()) driver_.set_context(previous_context_);
}

void CudaStream::launch(const CudaCode& code, void* function, std::array<int64_t, 3> grid,
                        void** params) {
  constexpr int64_t kMostAlongX = std::numeric_limits<int32_t>::max();
  constexpr int64_t kMostAlongOthers = 65535;
  if (grid[0] > kMostAlongX / code.num_ctas || grid[1] > kMostAlongOthers ||
      grid[2] > kMostAlongOthers) {
    fail(ErrorKind::Runtime, "the grid (", join(grid), ") of ", code.entry,
         " exceeds CUDA's limit of (", kMostAlongX, ", ", kMostAlongOthers, ", ", kMostAlongOthers,
         ")");
  }

  using Attribute = CudaDriver::LaunchAttribute;
  const auto blocks = static_cast<uint32_t>(code.num_ctas);
  std::array<Attribute, 4> attributes;
  uint32_t count = 0;
  if (code.cooperative) attributes[count++] = {Attribute::kCooperative, {1}};
  if (code.starts_early && driver_.may_start_early) {
    attributes[count++] = {Attribute::kStartEarly, {1}};
  }
  if (blocks > 1) {
    attributes[count++] = {Attribute::kClusterSize, {blocks, 1, 1}};
    attributes[count++] = {Attribute::kClusterPolicy, {CudaDriver::kSpreadClusters}};
  }
  const CudaDriver::LaunchConfig config{
      .grid = {static_cast<uint32_t>(grid[0]) * blocks, static_cast<uint32_t>(grid[1]),
               static_cast<uint32_t>(grid[2])},
      .block = {static_cast<uint32_t>(code.num_warps) * 32, 1, 1},
      .shared_bytes = static_cast<uint32_t>(code.shared_bytes),
      .stream = handle_,
      .attributes = attributes.data(),
      .attribute_count = count,
  };
  if (const auto result = driver_.launch(&config, function, params, nullptr); result != 0) {
    driver_.raise(result, cat("launching ", code.entry).c_str());
  }
}

void CudaStream::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  driver_.check(driver_.copy(to, from, bytes, handle_), "copying");
}

void CudaStream::clear(std::byte* to, int64_t bytes) {
  driver_.check(driver_.fill(to, 0, bytes, handle_), "clearing memory");
}

void CudaStream::synchronize() {
  driver_.check(driver_.synchronize(handle_), "waiting for the device");
}

void CudaStream::order(void* earlier, void* later) {
  const Event event = make_event(driver_, CudaDriver::kEventWithoutTiming);
  driver_.check(driver_.record_event(event.get(), earlier), "ordering streams");
  driver_.check(driver_.wait_for_event(later, event.get(), 0), "ordering streams");
}

bool CudaStream::capturing() const {
  int status = 0;
  driver_.check(driver_.capture_status(handle_, &status), "querying the stream");
  return status != 0;
}

double CudaStream::time(const std::function<void()>& queue) {
  const auto check = [&](CudaDriver::Result result) { driver_.check(result, "timing a kernel"); };
  const Event start = make_event(driver_, 0);
  const Event end = make_event(driver_, 0);
  check(driver_.record_event(start.get(), handle_));
  queue();
  check(driver_.record_event(end.get(), handle_));
  synchronize();
  float milliseconds = 0;
  check(driver_.elapsed(&milliseconds, start.get(), end.get()));
  return milliseconds * 1e-3;
}

}  // namespace tilefuse::runtime
