#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/cuda/graph.h"
#include "runtime/frame.h"
#include "runtime/precision.h"
#include "runtime/replay/lane.h"
#include "runtime/replay/partition.h"

namespace tilefuse::runtime {

/// Replaces an executable's launches by CUDA graphs, for sizes that repeat.
///
/// For each set of sizes it watches which buffers keep their addresses, and from time to time
/// partitions the Program by what it saw. A segment is recorded once it has run at its present
/// addresses, and is replayed only in a call that has exactly those.
class Replayer {
 public:
  class Call;

  /// How many sets of sizes are remembered.
  static constexpr int kMostRecordings = 64;
  static constexpr int64_t kLargestArena = int64_t{256} << 20;

  /// Gives null for a Program that can have no graphs.
  static std::unique_ptr<Replayer> make(const Program& program, const ProgramFacts& facts);

  /// Starts a call whose inputs are bound, or gives nothing if it must run without graphs.
  /// `settings` stands for all that the host's library calls depend on beside their arguments.
  std::optional<Call> begin(Frame& frame, const WorkspacePlan& plan, Lanes& lanes,
                            const MatmulPrecision& precision, int64_t settings);

  /// How many steps have run as part of a graph.
  int64_t replayed_steps() const { return replayed_steps_.load(std::memory_order_relaxed); }

 private:
  struct Recording;
  struct Key {
    const Lane* lane;
    MatmulPrecision precision;
    int64_t settings;
    std::vector<int64_t> symbols;

    bool operator==(const Key&) const = default;
  };

  Replayer(const Program& program, const ProgramFacts& facts, Partitioner partitioner);
  std::shared_ptr<Recording> recording_for(Key key);

  const Program& program_;
  Partitioner partitioner_;
  std::vector<Slot> symbols_;  ///< Those known at entry.
  std::atomic<int64_t> replayed_steps_ = 0;

  std::mutex mutex_;
  /// The most recently used comes first.
  std::list<std::pair<Key, std::shared_ptr<Recording>>> recordings_;
  int calls_before_recording_ = 2;
};

/// One call's use of a Replayer.
class Replayer::Call {
 public:
  /// What holds the workspace on the GPU, or null while there are no segments.
  const Tensor* arena() const;

  /// The end of the segment that begins at `step`, or else the step after it. Steps must be asked
  /// about in order.
  int end_of(int step);
  /// Launches the segment that `end_of` last found as a graph, or gives false. `queue` launches it
  /// step by step.
  bool replay(const std::function<void()>& queue);
  /// While `queue` is being recorded, streams that it may branch to. Else none.
  std::span<void* const> spare_streams() const { return spare_streams_; }
  /// Must see each buffer before it is released.
  void observe(BufferId id);
  /// Only a call that succeeds counts.
  void finish();

 private:
  friend class Replayer;
  Call(Replayer& replayer, Frame& frame, Lane::Lease lane, std::shared_ptr<Recording> recording);

  Device device() const { return *replayer_->partitioner_.device(); }
  void review(const WorkspacePlan& plan, int64_t arena_bytes);
  void repair(const WorkspacePlan& plan, int64_t arena_bytes);
  void cut(std::vector<Segment> segments, int64_t arena_bytes);
  std::unique_ptr<CudaGraph> record(const std::function<void()>& queue);

  Replayer* replayer_;
  Frame* frame_;
  Lane::Lease lane_;
  std::shared_ptr<Recording> recording_;
  size_t next_ = 0;  ///< The first piece that has not begun.
  bool in_segment_ = false;
  std::span<void* const> spare_streams_;
};

}  // namespace tilefuse::runtime
