#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "runtime/facts.h"
#include "runtime/program.h"

namespace tilefuse::runtime {

/// Where the workspace buffers lie, for one set of sizes.
struct WorkspacePlan {
  /// The offset of a buffer that is in no arena, and is allocated when its lifetime begins.
  static constexpr int64_t kApart = -1;

  struct Arena {
    Device device;
    int64_t bytes = 0;
  };
  struct Place {
    int arena = 0;
    int64_t offset = kApart;
  };

  std::vector<Arena> arenas;  ///< One per device.
  std::vector<Place> places;  ///< By buffer.
};

/// Packs a Program's workspace buffers so that those alive together do not overlap.
class WorkspacePlanner {
 public:
  /// How many sets of sizes are remembered.
  static constexpr int kCachedPlans = 64;

  WorkspacePlanner(const Program& program, const ProgramFacts& facts);

  /// `values` are the tape's, at entry. Many threads may call this at once.
  std::shared_ptr<const WorkspacePlan> plan(std::span<const int64_t> values);

 private:
  struct Entry {
    std::vector<int64_t> key;
    std::shared_ptr<const WorkspacePlan> plan;
  };

  std::shared_ptr<const WorkspacePlan> recall(std::span<const int64_t> values);
  WorkspacePlan pack(std::span<const int64_t> values) const;

  const Program& program_;
  std::vector<BufferId> buffers_;                ///< Those whose size is known at entry.
  std::vector<std::vector<BufferId>> overlaps_;  ///< By buffer: those alive with it.
  std::vector<Slot> key_slots_;                  ///< The byte counts that can vary.

  std::list<Entry> cache_;  ///< The most recently used comes first.
};

}  // namespace tilefuse::runtime
