#include "runtime/arena_pool.h"

#include "runtime/brief_lock.h"
#include "runtime/huge_pages.h"

namespace tilefuse::runtime {

ArenaPool::Arena ArenaPool::take(int64_t bytes) {
  Arena arena;
  Arena spare;  // Freed after the lock.
  {
    const BriefLock lock(this);
    if (!free_.empty()) {
      arena = std::move(free_.back());
      free_.pop_back();
    }
    calls_with_spare_ = free_.empty() ? 0 : calls_with_spare_ + 1;
    if (calls_with_spare_ == kPatience) {
      calls_with_spare_ = 0;
      spare = std::move(free_.front());
      free_.erase(free_.begin());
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
  const BriefLock lock(this);
  free_.push_back(std::move(arena));
}

}  // namespace tilefuse::runtime
