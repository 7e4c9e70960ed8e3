#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/facts.h"
#include "runtime/workspace.h"

namespace tilefuse::runtime {

/// A run of steps that one CUDA graph can stand for.
struct Segment {
  int begin = 0;
  int end = 0;
  /// What it touches outside the arena, other than its own library calls' results. The graph is
  /// right whenever these are where they were when it was recorded.
  std::vector<BufferId> external;

  bool operator==(const Segment&) const = default;
};

/// Splits a Program into segments, and steps between them that are launched one by one.
///
/// Nothing is ever copied into or out of a graph. A step that touches a buffer whose address
/// changes from call to call simply stays outside, and so do the steps that a graph cannot hold.
class Partitioner {
 public:
  /// Fewer steps than this launch as fast without a graph.
  static constexpr int kFewestSteps = 3;
  /// A segment's tensors are all allocated before it runs. This bounds what that costs.
  static constexpr int64_t kMostNewBytes = int64_t{128} << 20;

  Partitioner(const Program& program, const ProgramFacts& facts);

  /// The GPU that graphs would be for, or nothing if the Program can have none.
  std::optional<Device> device() const { return device_; }

  /// `values` are the tape's at entry, and `moved` says by buffer whether its address changes.
  std::vector<Segment> partition(std::span<const int64_t> values, const WorkspacePlan& plan,
                                 std::span<const uint8_t> moved) const;

 private:
  class Attempt;

  struct StepFacts {
    std::vector<BufferId> touched;  ///< Without `results`.
    std::vector<BufferId> results;
    bool works = false;  ///< Whether it queues work on a device.
    bool recordable = false;
  };

  StepFacts study(const Step& step) const;

  const Program& program_;
  const ProgramFacts& facts_;
  std::vector<StepFacts> steps_;
  std::optional<Device> device_;
};

}  // namespace tilefuse::runtime
