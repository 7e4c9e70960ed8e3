#include "runtime/tuning.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>

namespace tilefuse::runtime {
namespace {

constexpr int kMostTrials = 15;
constexpr double kSecondsPerConfig = 0.01;

/// The conditions under which a launch is timed.
class Bench {
 public:
  Bench(const Launch& launch, Frame& frame) : launch_(launch), frame_(frame) {
    for (const BufferId id : launch.tuning.written) save(id);
    for (const TensorRef& ref : launch.tuning.reset_to_zero) save(ref.buffer);
    if (!launch.device.is_cpu()) {
      flush_bytes_ = int64_t{2} * stream().device().attribute(CudaDriver::kDeviceCacheBytes);
      flush_ = frame.host().allocate_bytes(launch.device, flush_bytes_);
    }
  }

  /// The median of a few trials, after one that warms up.
  double measure(const std::function<void()>& run) {
    trial(run);
    std::vector<double> times;
    for (double total = 0; times.size() < kMostTrials && total < kSecondsPerConfig;) {
      total += times.emplace_back(trial(run));
    }
    std::ranges::sort(times);
    return times[(times.size() - 1) / 2];
  }

  void restore() {
    for (const Saved& saved : saved_) copy(saved.id, frame_.address(saved.id), saved.data);
  }

  void reset_to_zero() {
    for (const TensorRef& ref : launch_.tuning.reset_to_zero) frame_.host().zero(frame_.view(ref));
  }

 private:
  struct Saved {
    BufferId id;
    Tensor tensor;
    std::byte* data;
  };

  CudaStream& stream() { return frame_.stream(launch_.device); }

  void save(BufferId id) {
    if (std::ranges::find(saved_, id, &Saved::id) != saved_.end()) return;
    const Buffer& buffer = frame_.program().buffers[id];
    Tensor tensor = frame_.host().allocate_bytes(buffer.device, frame_[buffer.bytes]);
    std::byte* data = frame_.host().describe(tensor).data;
    copy(id, data, frame_.address(id));
    saved_.push_back({id, std::move(tensor), data});
  }

  void copy(BufferId id, std::byte* to, const std::byte* from) {
    const int64_t bytes = frame_[frame_.program().buffers[id].bytes];
    if (bytes == 0) return;
    if (launch_.device.is_cpu()) {
      std::memcpy(to, from, bytes);
    } else {
      stream().copy(to, from, bytes);
    }
  }

  double trial(const std::function<void()>& run) {
    restore();
    reset_to_zero();
    if (!launch_.device.is_cpu()) {
      // This empties the cache, and keeps the device busy while the launch is being queued.
      stream().clear(frame_.host().describe(flush_).data, flush_bytes_);
      return stream().time(run);
    }
    const auto start = std::chrono::steady_clock::now();
    run();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  const Launch& launch_;
  Frame& frame_;
  std::vector<Saved> saved_;
  Tensor flush_;
  int64_t flush_bytes_ = 0;
};

}  // namespace

int tune(const Launch& launch, std::span<const int> candidates, const std::function<void(int)>& run,
         Frame& frame, const Progress& progress) {
  Bench bench(launch, frame);
  int best = candidates[0];
  double best_seconds = std::numeric_limits<double>::infinity();
  try {
    for (size_t done = 0; const int config : candidates) {
      progress.count(done++, candidates.size());
      const double seconds = bench.measure([&] { run(config); });
      if (seconds < best_seconds) {
        best = config;
        best_seconds = seconds;
      }
    }
  } catch (...) {
    bench.restore();
    throw;
  }
  bench.restore();
  return best;
}

}  // namespace tilefuse::runtime
