#include "runtime/replay/partition.h"

#include <algorithm>

#include "support/overloaded.h"

namespace tilefuse::runtime {
namespace {

/// A graph keeps the memory of its library calls' results for itself, so those must be small.
/// Steps on larger buffers take long enough to hide their launches anyway.
constexpr int64_t kLargestResult = int64_t{64} << 20;

/// A graph would repeat the same numbers, so any op that is not known to draw none may.
bool may_draw_random(const LibraryCall& call, const ProgramFacts& facts) {
  if (call.op.starts_with("aten::convolution")) return false;
  if (!call.op.starts_with("aten::_scaled_dot_product_")) return true;
  // Attention's dropout is its only real number that is not optional.
  return std::ranges::any_of(call.arguments, [&](const LibraryCall::Argument& argument) {
    const auto* scalar = std::get_if<ScalarRef>(&argument.value);
    return scalar != nullptr && scalar->type == ScalarRef::Type::Real && !argument.optional &&
           !(facts.is_constant[scalar->slot] && facts.initial_values[scalar->slot] == 0);
  });
}

/// Whether the step gives a value to a symbol, so that the inputs no longer decide what follows.
bool learns_a_size(const Step& step, const Program& program, const ProgramFacts& facts) {
  const auto late = [&](Slot slot) { return !facts.known_at_entry[slot]; };
  const auto binds_late = [&](const Binding& binding) {
    if (const auto* scalar = std::get_if<ScalarRef>(&binding)) return late(scalar->slot);
    const auto* ref = std::get_if<BufferRef>(&binding);
    return ref != nullptr && (std::ranges::any_of(program.buffers[ref->buffer].sizes, late) ||
                              std::ranges::any_of(program.buffers[ref->buffer].strides, late));
  };
  return std::visit(
      Overloaded{
          [&](const LibraryCall& call) { return std::ranges::any_of(call.results, binds_late); },
          [&](const Fallback& call) { return std::ranges::any_of(call.results, binds_late); },
          [&](const ReadScalar& read) { return late(read.symbol); },
          [](const auto&) { return false; },
      },
      step.action);
}

}  // namespace

Partitioner::StepFacts Partitioner::study(const Step& step) const {
  StepFacts found;
  std::visit(Overloaded{
                 [&](const Launch& launch) {
                   for (const LaunchArgument& argument : launch.arguments) {
                     if (argument.buffer) found.touched.push_back(*argument.buffer);
                   }
                   found.works = found.recordable = !found.touched.empty();
                 },
                 [&](const Matmul& matmul) {
                   found.touched = {matmul.a.buffer, matmul.b.buffer, matmul.out.buffer};
                   if (matmul.addend) found.touched.push_back(matmul.addend->buffer);
                   found.works = found.recordable = true;
                 },
                 [&](const LibraryCall& call) {
                   for (const LibraryCall::Argument& argument : call.arguments) {
                     const auto* ref = std::get_if<TensorRef>(&argument.value);
                     if (ref != nullptr) found.touched.push_back(ref->buffer);
                   }
                   for (const Binding& result : call.results) {
                     const auto* ref = std::get_if<BufferRef>(&result);
                     if (ref != nullptr) found.results.push_back(ref->buffer);
                   }
                   found.works = true;
                   found.recordable = !may_draw_random(call, facts_);
                 },
                 [&](const Check&) { found.recordable = true; },
                 [](const auto&) {},
             },
             step.action);
  return found;
}

Partitioner::Partitioner(const Program& program, const ProgramFacts& facts)
    : program_(program), facts_(facts) {
  const auto on_gpu = std::ranges::find_if(
      program.buffers, [](const Buffer& buffer) { return !buffer.device.is_cpu(); });
  if (on_gpu == program.buffers.end()) return;
  const auto foreign = [&](BufferId id) {
    return program.buffers[id].device != on_gpu->device || facts.buffers[id].library_state;
  };

  int useful = 0;
  for (const Step& step : program.steps) {
    if (learns_a_size(step, program, facts)) break;
    StepFacts found = study(step);
    found.recordable &= std::ranges::none_of(found.touched, foreign) &&
                        std::ranges::none_of(found.results, foreign);
    useful += found.works && found.recordable ? 1 : 0;
    steps_.push_back(std::move(found));
  }
  if (useful >= kFewestSteps) device_ = on_gpu->device;
}

/// One partition. Leaving a step out can force out others, so it repeats until nothing changes.
class Partitioner::Attempt {
 public:
  Attempt(const Partitioner& owner, std::span<const int64_t> values, const WorkspacePlan& plan,
          std::span<const uint8_t> moved)
      : owner_(owner), values_(values), plan_(plan), moved_(moved) {
    for (int step = 0; step < owner.steps_.size(); ++step) {
      const StepFacts& facts = owner.steps_[step];
      const bool small = std::ranges::all_of(
          facts.results, [&](BufferId id) { return bytes_of(id) <= kLargestResult; });
      inside_.push_back(!enabled(step) || (facts.recordable && small));
    }
  }

  std::vector<Segment> finish() {
    for (;;) {
      std::vector<Segment> segments = cut();
      bool changed = false;
      for (Segment& segment : segments) changed |= settle(segment);
      if (changed) continue;
      std::erase_if(segments, [&](const Segment& segment) { return too_short(segment); });
      return segments;
    }
  }

 private:
  const Buffer& buffer(BufferId id) const { return owner_.program_.buffers[id]; }
  int64_t bytes_of(BufferId id) const { return values_[buffer(id).bytes]; }
  bool in_arena(BufferId id) const { return plan_.places[id].offset != WorkspacePlan::kApart; }
  bool enabled(int step) const {
    const std::optional<Slot>& condition = owner_.program_.steps[step].enabled;
    return !condition || values_[*condition] != 0;
  }

  bool too_short(const Segment& segment) const {
    int working = 0;
    for (int step = segment.begin; step < segment.end; ++step) {
      working += enabled(step) && owner_.steps_[step].works ? 1 : 0;
    }
    return working < kFewestSteps;
  }

  std::vector<Segment> cut() const {
    std::vector<Segment> segments;
    int64_t total = 0;
    for (int step = 0; step < inside_.size(); ++step) {
      if (!inside_[step]) continue;
      int64_t bytes = 0;
      for (const BufferId id : owner_.facts_.born[step]) bytes += in_arena(id) ? 0 : bytes_of(id);
      if (segments.empty() || segments.back().end != step || total + bytes > kMostNewBytes) {
        segments.push_back({step});
        total = 0;
      }
      total += bytes;
      segments.back().end = step + 1;
    }
    return segments;
  }

  /// Fills in what is external to the segment. Gives whether a step had to be left out.
  bool settle(Segment& segment) {
    bool changed = false;
    for (int step = segment.begin; step < segment.end; ++step) {
      if (!enabled(step)) continue;
      const StepFacts& facts = owner_.steps_[step];
      // All graphs of a stream share the memory of their results, so none may outlive its segment.
      bool fits = std::ranges::all_of(
          facts.results, [&](BufferId id) { return buffer(id).last_step < segment.end; });
      for (const BufferId id : facts.touched) {
        if (in_arena(id) || owner_.facts_.buffers[id].producer >= segment.begin) continue;
        fits &= moved_[id] == 0;
        segment.external.push_back(id);
      }
      if (!fits) {
        inside_[step] = false;
        changed = true;
      }
    }
    std::ranges::sort(segment.external);
    const auto repeats = std::unique(segment.external.begin(), segment.external.end());
    segment.external.erase(repeats, segment.external.end());
    return changed;
  }

  const Partitioner& owner_;
  std::span<const int64_t> values_;
  const WorkspacePlan& plan_;
  std::span<const uint8_t> moved_;
  std::vector<bool> inside_;  ///< By step.
};

std::vector<Segment> Partitioner::partition(std::span<const int64_t> values,
                                            const WorkspacePlan& plan,
                                            std::span<const uint8_t> moved) const {
  return Attempt(*this, values, plan, moved).finish();
}

}  // namespace tilefuse::runtime
