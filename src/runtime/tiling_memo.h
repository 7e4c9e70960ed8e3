#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/program.h"

namespace tilefuse::runtime {

/// Answers a Program's TilingChecks, once for each set of sizes. Many threads may ask at once.
class TilingMemo {
 public:
  /// `values` are those of the Program's tape.
  bool is_exact(const Program& program, size_t check, std::span<const int64_t> values);

 private:
  std::mutex mutex_;
  std::map<std::pair<size_t, std::vector<int64_t>>, bool> answers_;
};

}  // namespace tilefuse::runtime
