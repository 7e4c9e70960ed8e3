#include "runtime/arena_pool.h"

#include <sys/mman.h>

#include <cstdint>

namespace tilefuse::runtime {
namespace {

/// Only a hint, for fewer faults and TLB misses: failing is harmless.
void prefer_huge_pages(std::byte* data, int64_t bytes) {
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % kHugePage);
  const int64_t length = (bytes - skipped) / kHugePage * kHugePage;
  if (length > 0) madvise(data + skipped, length, MADV_HUGEPAGE);
}

}  // namespace

ArenaPool::Arena ArenaPool::take(int64_t bytes) {
  Arena arena;
  {
    const std::lock_guard lock(mutex_);
    if (!free_.empty()) {
      arena = std::move(free_.back());
      free_.pop_back();
    }
  }
  arena.oversized_uses = bytes < arena.bytes / 4 ? arena.oversized_uses + 1 : 0;
  if (arena.tensor && bytes <= arena.bytes && arena.oversized_uses < kPatience) return arena;

  // The slack spares a model whose sizes grow call by call, as in decoding, a new arena each time.
  arena = {.bytes = bytes + bytes / 8};
  arena.tensor = host_.allocate_bytes(Device{}, arena.bytes);
  arena.data = host_.describe(arena.tensor).data;
  prefer_huge_pages(arena.data, arena.bytes);
  return arena;
}

void ArenaPool::give_back(Arena arena) {
  const std::lock_guard lock(mutex_);
  free_.push_back(std::move(arena));
}

}  // namespace tilefuse::runtime
