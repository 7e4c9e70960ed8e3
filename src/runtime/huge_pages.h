#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace tilefuse::runtime {

/// Only a hint, for fewer faults and TLB misses: failing is harmless.
inline void prefer_huge_pages(std::byte* data, int64_t bytes) {
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % kHugePage);
  const int64_t length = (bytes - skipped) / kHugePage * kHugePage;
  if (length > 0) madvise(data + skipped, length, MADV_HUGEPAGE);
}

}  // namespace tilefuse::runtime
