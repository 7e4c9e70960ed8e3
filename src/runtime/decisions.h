#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/brief_lock.h"

namespace tilefuse::runtime {

/// What has been decided of a Program's Choices. Many threads may use it at once.
class Decisions {
 public:
  struct Decision {
    int way = 0;
    std::string reason;  ///< For a report. It may be empty.
  };

  /// Null if there is none yet. A decision never moves or changes.
  const Decision* find(size_t choice, int magnitude) const {
    const BriefLock lock(this);
    const auto found = made_.find({choice, magnitude});
    return found == made_.end() ? nullptr : &found->second;
  }

  /// Gives the decision that holds, which is another thread's if that came first.
  const Decision& make(size_t choice, int magnitude, Decision&& decision) {
    const BriefLock lock(this);
    return made_.try_emplace({choice, magnitude}, std::move(decision)).first->second;
  }

 private:
  std::map<std::pair<size_t, int>, Decision> made_;
};

}  // namespace tilefuse::runtime
