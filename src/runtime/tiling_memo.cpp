#include "runtime/tiling_memo.h"

namespace tilefuse::runtime {

bool TilingMemo::is_exact(const Program& program, size_t check, std::span<const int64_t> values) {
  constexpr size_t kMostAnswers = size_t{1} << 14;
  std::pair key{check, std::vector<int64_t>()};
  for (const Slot slot : program.tilings[check].inputs) key.second.push_back(values[slot]);

  const std::lock_guard lock(mutex_);
  if (const auto found = answers_.find(key); found != answers_.end()) return found->second;
  if (answers_.size() == kMostAnswers) answers_.clear();
  const bool exact = sym::is_exact(program.tilings[check].tiling, key.second);
  answers_.emplace(std::move(key), exact);
  return exact;
}

}  // namespace tilefuse::runtime
