#include "runtime/arena_pool.h"

#include "runtime/huge_pages.h"

namespace tilefuse::runtime {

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
