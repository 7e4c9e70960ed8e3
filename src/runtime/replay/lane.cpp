#include "runtime/replay/lane.h"

#include <algorithm>
#include <bit>

namespace tilefuse::runtime {

Lane::Lane(const CudaStream& stream, const PoolMaker& make_pool)
    : device_{Device::Kind::Cuda, stream.index()}, stream_(stream.handle()), make_pool_(make_pool) {
  const CudaDriver& driver = stream.device().driver();
  const auto create = [&](void*& handle) {
    driver.check(driver.create_stream(&handle, CudaDriver::kStreamNonBlocking),
                 "creating a stream");
  };
  create(side_stream_);
  std::ranges::for_each(spare_streams_, create);
}

std::shared_ptr<GraphPool> Lane::pool() {
  std::shared_ptr<GraphPool> pool = pool_.lock();
  if (!pool) pool_ = pool = make_pool_(device_, side_stream_);
  return pool;
}

std::shared_ptr<const Tensor> Lane::arena(int64_t bytes, Host& host) {
  std::shared_ptr<const Tensor> arena = arena_.lock();
  if (arena && bytes <= arena_bytes_) return arena;
  // Older graphs keep their smaller arenas. Doubling holds all of them within twice the largest.
  const auto rounded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
  arena_ = arena = std::make_shared<const Tensor>(host.allocate_bytes(device_, rounded));
  arena_bytes_ = rounded;
  return arena;
}

Lane::Lease Lanes::lease(const CudaStream& stream) {
  const std::lock_guard lock(mutex_);
  auto lane = std::ranges::find_if(lanes_, [&](const Lane& known) {
    return known.device_.index == stream.index() && known.stream_ == stream.handle();
  });
  if (lane == lanes_.end()) {
    if (lanes_.size() == kMostLanes) return nullptr;
    lane = lanes_.emplace(lane, stream, make_pool_);
  }
  return Lane::Lease(lane->busy_.test_and_set(std::memory_order_acquire) ? nullptr : &*lane);
}

}  // namespace tilefuse::runtime
