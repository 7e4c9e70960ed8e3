#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "cpu/plan.h"

namespace tilefuse::cpu {

/// Scratch memory for one tile at a time, dense and in row-major order.
struct Buffer {
  /// Into the arena. A buffer whose size is known only at run time has a slot instead.
  std::optional<int64_t> offset;
  int slot = 0;
};

struct Storage {
  std::map<int, Buffer> of_value;  ///< By id. Values that control flow links often share one.
  std::map<const tile::Op*, Buffer> of_deferred_store;
  int64_t arena_bytes = 0;
  int spare_slot = 0;  ///< For what an op needs only while it runs.
  int64_t work = 0;    ///< About how many elements a program handles.
};

/// The bytes of one element, in a buffer or in the user's memory.
int element_bytes(const tile::Type& type);

/// Lays out buffers by liveness, and drops from `plan` the keeping of values that nothing reads.
Storage assign_storage(const Analysis& analysis, Plan& plan);

}  // namespace tilefuse::cpu
