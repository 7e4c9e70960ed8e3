#pragma once

#include <cstddef>
#include <vector>

#include "runtime/host.h"

namespace tilefuse::runtime {

/// Keeps CPU workspace between calls, because fresh pages cost more than many a kernel that fills
/// them. All of a host's executables share one pool, which holds an arena per concurrent call.
class ArenaPool {
 public:
  struct Arena {
    Tensor tensor;
    std::byte* data = nullptr;
    int64_t bytes = 0;
    int oversized_uses = 0;  ///< How many calls in a row needed less than a quarter of it.
  };

  /// After this many oversized uses, an arena is replaced by one that fits. After as many calls
  /// that had no use for it, it is freed.
  static constexpr int kPatience = 4096;

  explicit ArenaPool(Host& host) : host_(host) {}

  Arena take(int64_t bytes);
  void give_back(Arena arena);

 private:
  Host& host_;
  std::vector<Arena> free_;
  int calls_with_spare_ = 0;  ///< How many calls in a row have left an arena unused.
};

}  // namespace tilefuse::runtime
