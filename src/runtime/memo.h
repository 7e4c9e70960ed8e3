#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <utility>

#include "runtime/brief_lock.h"

namespace tilefuse::runtime {

/// Answers that can be worked out again, of which it keeps a bounded number. Many threads may use
/// it at once.
template <typename Key, typename Answer>
class Memo {
 public:
  /// One more makes it start afresh.
  static constexpr size_t kMostAnswers = size_t{1} << 14;

  std::optional<Answer> find(const Key& key) const {
    const BriefLock lock(this);
    const auto found = answers_.find(key);
    return found == answers_.end() ? std::nullopt : std::optional(found->second);
  }

  /// Gives the answer that holds, which is another thread's if that came first.
  Answer add(Key key, Answer answer) {
    std::map<Key, Answer> forgotten;  // Freed after the lock.
    const BriefLock lock(this);
    if (answers_.size() == kMostAnswers) forgotten.swap(answers_);
    return answers_.try_emplace(std::move(key), answer).first->second;
  }

 private:
  std::map<Key, Answer> answers_;
};

}  // namespace tilefuse::runtime
