#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <span>

#include "runtime/cuda/stream.h"
#include "runtime/host.h"

namespace tilefuse::runtime {

/// Memory that the host's allocator sets aside for graphs, for as long as this lives.
class GraphPool {
 public:
  virtual ~GraphPool() = default;

  /// Runs `body` with the pool's stream as the host's current one, and with all that the host
  /// allocates for that stream coming from the pool.
  virtual void enter(const std::function<void()>& body) = 0;
};

/// What all graphs that replay on one stream share. They run one after another, so they can all use
/// the same memory, which is freed with the last of them.
class Lane {
 public:
  /// Gives null if the host's allocator cannot set memory aside.
  using PoolMaker = std::function<std::shared_ptr<GraphPool>(Device device, void* stream)>;

  struct Release {
    void operator()(Lane* lane) const { lane->busy_.clear(std::memory_order_release); }
  };
  /// The right to use a lane, which one call has at a time.
  using Lease = std::unique_ptr<Lane, Release>;

  Lane(const CudaStream& stream, const PoolMaker& make_pool);

  /// The stream that is recorded from. The caller's own may be one that cannot be captured.
  void* side_stream() const { return side_stream_; }
  /// Further streams to record from, for work that runs side by side.
  std::span<void* const> spare_streams() const { return spare_streams_; }
  std::shared_ptr<GraphPool> pool();
  /// At least `bytes`, at an address that never changes.
  std::shared_ptr<const Tensor> arena(int64_t bytes, Host& host);

 private:
  friend class Lanes;

  Device device_;
  void* stream_;
  void* side_stream_ = nullptr;
  std::array<void*, 2> spare_streams_{};
  const PoolMaker& make_pool_;
  std::atomic_flag busy_;
  std::weak_ptr<GraphPool> pool_;
  std::weak_ptr<const Tensor> arena_;
  int64_t arena_bytes_ = 0;
};

/// A host's lanes, for all of its executables.
class Lanes {
 public:
  /// Calls on further streams run without graphs.
  static constexpr int kMostLanes = 16;

  explicit Lanes(Lane::PoolMaker make_pool) : make_pool_(std::move(make_pool)) {}

  /// Never waits: it gives null if another call is using the stream's lane.
  Lane::Lease lease(const CudaStream& stream);

 private:
  Lane::PoolMaker make_pool_;
  std::mutex mutex_;
  std::list<Lane> lanes_;
};

}  // namespace tilefuse::runtime
