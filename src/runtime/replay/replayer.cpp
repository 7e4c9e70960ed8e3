#include "runtime/replay/replayer.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace tilefuse::runtime {
namespace {

/// Recording costs about as much as ten calls, so reviews grow rarer, up to this many calls apart.
constexpr int kLongestWatch = 256;
/// How often, between two of those, a graph that has missed may be cut again at once.
constexpr int kMostRepairs = 4;

template <typename Items, typename SegmentOf>
int steps_in(const Items& items, SegmentOf segment_of) {
  int steps = 0;
  for (const auto& item : items) {
    const Segment& segment = std::invoke(segment_of, item);
    steps += segment.end - segment.begin;
  }
  return steps;
}

}  // namespace

/// All that is known about one set of sizes on one lane. The lane's lease guards it.
struct Replayer::Recording {
  struct Piece {
    Segment segment;
    std::unique_ptr<CudaGraph> graph;
    std::vector<const std::byte*> addresses;  ///< Of the external buffers, in the graph.
    bool may_record = true;                   ///< Once between two reviews.
    bool refused = false;                     ///< Recording failed, and would again.
  };

  std::vector<const std::byte*> last_seen;  ///< By buffer.
  std::vector<uint8_t> moved;               ///< By buffer, since the last review.
  std::vector<uint8_t> moved_before;        ///< What the pieces were cut by.
  int watch = 0;                            ///< How many calls the next review is to follow.
  int repairs = 0;                          ///< Since the last review.
  bool has_missed = false;                  ///< Whether a graph found a buffer in a new place.
  int calls = 0;                            ///< Since the last review.

  std::shared_ptr<GraphPool> pool;
  std::shared_ptr<const Tensor> arena;
  std::vector<Piece> pieces;
  std::atomic<bool> has_graphs = false;
};

std::unique_ptr<Replayer> Replayer::make(const Program& program, const ProgramFacts& facts) {
  Partitioner partitioner(program, facts);
  if (!partitioner.device()) return nullptr;
  return std::unique_ptr<Replayer>(new Replayer(program, facts, std::move(partitioner)));
}

Replayer::Replayer(const Program& program, const ProgramFacts& facts, Partitioner partitioner)
    : program_(program), partitioner_(std::move(partitioner)) {
  for (Slot slot = 0; slot < program.tape.size(); ++slot) {
    if (program.tape[slot].kind == sym::Instruction::Kind::Symbol && facts.known_at_entry[slot]) {
      symbols_.push_back(slot);
    }
  }
}

std::shared_ptr<Replayer::Recording> Replayer::recording_for(Key key) {
  std::shared_ptr<Recording> evicted;  // Freeing it may wait for the host, so that comes last.
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(recordings_, [&](const auto& entry) { return entry.first == key; });
  if (found != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, found);
    return found->second;
  }
  if (recordings_.size() == kMostRecordings) {
    evicted = std::move(recordings_.back().second);
    recordings_.pop_back();
    // More sizes repeat than fit, so only those that repeat more often should be recorded.
    if (evicted->has_graphs && calls_before_recording_ < kLongestWatch) ++calls_before_recording_;
  }
  auto recording = std::make_shared<Recording>();
  recording->last_seen.resize(program_.buffers.size());
  recording->moved.resize(program_.buffers.size());
  recording->watch = calls_before_recording_;
  recordings_.emplace_front(std::move(key), recording);
  return recording;
}

std::optional<Replayer::Call> Replayer::begin(Frame& frame, const WorkspacePlan& plan, Lanes& lanes,
                                              const MatmulPrecision& precision, int64_t settings) {
  const Device device = *partitioner_.device();
  const auto arena = std::ranges::find(plan.arenas, device, &WorkspacePlan::Arena::device);
  const int64_t arena_bytes = arena == plan.arenas.end() ? 0 : arena->bytes;
  const CudaStream& stream = frame.stream(device);
  if (arena_bytes > kLargestArena || frame.is_captured_by_caller()) return std::nullopt;
  Lane::Lease lane = lanes.lease(stream);
  if (!lane) return std::nullopt;

  Key key{lane.get(), precision, settings};
  key.symbols.reserve(symbols_.size());
  for (const Slot slot : symbols_) key.symbols.push_back(frame[slot]);
  Call call(*this, frame, std::move(lane), recording_for(std::move(key)));
  Recording& recording = *call.recording_;
  if (recording.calls >= recording.watch) {
    call.review(plan, arena_bytes);
  } else if (std::exchange(recording.has_missed, false) && recording.repairs < kMostRepairs) {
    call.repair(plan, arena_bytes);
  }
  return call;
}

Replayer::Call::Call(Replayer& replayer, Frame& frame, Lane::Lease lane,
                     std::shared_ptr<Recording> recording)
    : replayer_(&replayer),
      frame_(&frame),
      lane_(std::move(lane)),
      recording_(std::move(recording)) {}

void Replayer::Call::review(const WorkspacePlan& plan, int64_t arena_bytes) {
  Recording& recording = *recording_;
  if (recording.moved != recording.moved_before) {
    std::vector<Segment> segments =
        replayer_->partitioner_.partition(frame_->values(), plan, recording.moved);
    // A buffer that has moved once may do so again. It comes back in only if that gains much.
    constexpr double kWorthwhile = 1.05;
    const bool none_is_new =
        !recording.moved_before.empty() &&
        std::ranges::equal(recording.moved, recording.moved_before, std::less_equal());
    const int before = steps_in(recording.pieces, &Recording::Piece::segment);
    if (!none_is_new || steps_in(segments, std::identity()) > kWorthwhile * before) {
      cut(std::move(segments), arena_bytes);
      recording.moved_before = recording.moved;
    }
  }
  for (Recording::Piece& piece : recording.pieces) piece.may_record = !piece.refused;
  std::ranges::fill(recording.moved, 0);
  recording.watch = std::min(2 * recording.watch, kLongestWatch);
  recording.calls = recording.repairs = 0;
  recording.has_missed = false;
}

// One output in a new place would otherwise cost a whole graph until the next review.
void Replayer::Call::repair(const WorkspacePlan& plan, int64_t arena_bytes) {
  Recording& recording = *recording_;
  ++recording.repairs;
  std::vector<uint8_t> moved = recording.moved;
  std::ranges::transform(moved, recording.moved_before, moved.begin(), std::bit_or());
  std::vector<Segment> segments = replayer_->partitioner_.partition(frame_->values(), plan, moved);
  // If most has moved, as when weights are replaced, the graphs are recorded anew as they are.
  const int before = steps_in(recording.pieces, &Recording::Piece::segment);
  if (2 * steps_in(segments, std::identity()) > before) {
    cut(std::move(segments), arena_bytes);
    recording.moved_before = std::move(moved);
  }
  for (Recording::Piece& piece : recording.pieces) piece.may_record = !piece.refused;
}

void Replayer::Call::cut(std::vector<Segment> segments, int64_t arena_bytes) {
  Recording& recording = *recording_;
  if (!segments.empty() && !recording.pool) recording.pool = lane_->pool();
  if (!recording.pool) segments.clear();
  if (!segments.empty() && !recording.arena) {
    recording.arena = lane_->arena(arena_bytes, frame_->host());
  }
  std::vector<Recording::Piece> pieces;
  for (Segment& segment : segments) {
    const auto kept = std::ranges::find(recording.pieces, segment, &Recording::Piece::segment);
    pieces.push_back(kept != recording.pieces.end() ? std::move(*kept)
                                                    : Recording::Piece{std::move(segment)});
  }
  recording.pieces = std::move(pieces);
}

const Tensor* Replayer::Call::arena() const { return recording_->arena.get(); }

int Replayer::Call::end_of(int step) {
  const std::vector<Recording::Piece>& pieces = recording_->pieces;
  in_segment_ = next_ < pieces.size() && pieces[next_].segment.begin == step;
  return in_segment_ ? pieces[next_++].segment.end : step + 1;
}

bool Replayer::Call::replay(const std::function<void()>& queue) {
  if (!in_segment_) return false;
  Recording::Piece& piece = recording_->pieces[next_ - 1];
  const std::vector<BufferId>& external = piece.segment.external;
  const auto address = [&](BufferId id) -> const std::byte* { return frame_->address(id); };

  if (!piece.graph || !std::ranges::equal(piece.addresses, external, {}, {}, address)) {
    // Having run at these addresses, it needs no kernel compiled or tuned while it is recorded.
    const bool repeated = std::ranges::all_of(
        external, [&](BufferId id) { return recording_->last_seen[id] == address(id); });
    if (!piece.may_record || !repeated) {
      recording_->has_missed |= !piece.refused;
      return false;
    }
    piece.may_record = false;
    try {
      piece.graph = record(queue);
    } catch (const UserError& error) {
      // Nothing has run. If the fault is not the recording's, the launches will meet it again.
      piece.graph = nullptr;
      piece.refused = dynamic_cast<const OutOfMemory*>(&error) == nullptr;
      return false;
    }
    piece.addresses.clear();
    for (const BufferId id : external) piece.addresses.push_back(address(id));
    recording_->has_graphs = true;
  }
  piece.graph->launch(frame_->stream(device()));
  replayer_->replayed_steps_.fetch_add(piece.segment.end - piece.segment.begin,
                                       std::memory_order_relaxed);
  return true;
}

std::unique_ptr<CudaGraph> Replayer::Call::record(const std::function<void()>& queue) {
  std::unique_ptr<CudaGraph> graph;
  std::exception_ptr failure;
  CudaDevice& gpu = CudaDevice::get(device().index);
  frame_->leave_device();
  frame_->record_from(lane_->side_stream());
  recording_->pool->enter([&] {
    const CudaStream side(gpu, lane_->side_stream());
    spare_streams_ = lane_->spare_streams();
    try {
      graph = std::make_unique<CudaGraph>(side, queue);
    } catch (const UserError&) {
      failure = std::current_exception();
    }
    spare_streams_ = {};
    frame_->leave_device();
  });
  if (failure) std::rethrow_exception(failure);
  return graph;
}

void Replayer::Call::observe(BufferId id) {
  const std::byte* address = frame_->address(id);
  const std::byte*& last = recording_->last_seen[id];
  if (address == nullptr) return;
  if (last != nullptr && last != address) recording_->moved[id] = 1;
  last = address;
}

void Replayer::Call::finish() {
  for (BufferId id = 0; id < recording_->last_seen.size(); ++id) observe(id);
  ++recording_->calls;
}

}  // namespace tilefuse::runtime
