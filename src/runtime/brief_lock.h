#pragma once

#include <mutex>

namespace tilefuse::runtime {

/// Guards an object for a few instructions. A `fork` waits for it, so a child process finds the
/// object whole and unlocked, whatever the parent's other threads were doing.
///
/// Objects share a few mutexes, so its holder must take no other lock, and wait for nothing.
class BriefLock {
 public:
  explicit BriefLock(const void* object);

 private:
  std::lock_guard<std::mutex> lock_;
};

}  // namespace tilefuse::runtime
