#include "runtime/workspace.h"

#include <algorithm>
#include <limits>

#include "runtime/brief_lock.h"

namespace tilefuse::runtime {
namespace {

/// An arena lives for a whole call, so on a GPU large buffers stay out of it: the host's allocator
/// can then give their memory to saved tensors and gradients, at a cost that is small beside the
/// kernels that fill them.
constexpr int64_t kLargestInGpuArena = int64_t{16} << 20;

int64_t aligned(int64_t bytes, Device device) {
  const int64_t unit = device.is_cpu() ? 64 : 256;
  return (bytes + unit - 1) / unit * unit;
}

struct Range {
  int64_t begin;
  int64_t end;
};

/// The start of the tightest gap that holds `bytes`, or else the end of the last range.
int64_t best_gap(std::vector<Range>& taken, int64_t bytes) {
  std::ranges::sort(taken, {}, &Range::begin);
  int64_t free_from = 0;
  int64_t best = -1;
  int64_t best_width = std::numeric_limits<int64_t>::max();
  for (const Range& range : taken) {
    const int64_t width = range.begin - free_from;
    if (width >= bytes && width < best_width) {
      best = free_from;
      best_width = width;
    }
    free_from = std::max(free_from, range.end);
  }
  return best >= 0 ? best : free_from;
}

}  // namespace

WorkspacePlanner::WorkspacePlanner(const Program& program, const ProgramFacts& facts)
    : program_(program), overlaps_(program.buffers.size()) {
  std::vector<BufferId> alive;
  for (const std::vector<BufferId>& born : facts.born) {
    for (const BufferId id : born) {
      const Buffer& buffer = program.buffers[id];
      if (buffer.storage != Storage::Workspace || !facts.known_at_entry.at(buffer.bytes)) continue;
      std::erase_if(alive, [&](BufferId other) {
        return program.buffers[other].last_step < buffer.first_step;
      });
      for (const BufferId other : alive) {
        if (program.buffers[other].device != buffer.device) continue;
        overlaps_[id].push_back(other);
        overlaps_[other].push_back(id);
      }
      alive.push_back(id);
      buffers_.push_back(id);
      if (!facts.is_constant[buffer.bytes]) key_slots_.push_back(buffer.bytes);
    }
  }
  std::ranges::sort(key_slots_);
  key_slots_.erase(std::unique(key_slots_.begin(), key_slots_.end()), key_slots_.end());
}

std::shared_ptr<const WorkspacePlan> WorkspacePlanner::recall(std::span<const int64_t> values) {
  const auto value_of = [&](Slot slot) { return values[slot]; };
  const BriefLock lock(this);
  const auto found = std::ranges::find_if(cache_, [&](const Entry& entry) {
    return std::ranges::equal(entry.key, key_slots_, {}, {}, value_of);
  });
  if (found == cache_.end()) return nullptr;
  cache_.splice(cache_.begin(), cache_, found);
  return found->plan;
}

std::shared_ptr<const WorkspacePlan> WorkspacePlanner::plan(std::span<const int64_t> values) {
  if (auto known = recall(values)) return known;
  // Threads that miss together make equal plans, and the spare ones age out.
  Entry entry{.plan = std::make_shared<const WorkspacePlan>(pack(values))};
  for (const Slot slot : key_slots_) entry.key.push_back(values[slot]);
  const BriefLock lock(this);
  if (cache_.size() == kCachedPlans) cache_.pop_back();
  return cache_.emplace_front(std::move(entry)).plan;
}

WorkspacePlan WorkspacePlanner::pack(std::span<const int64_t> values) const {
  // Keeps the sums below from overflowing. No host has this much, so its allocator will refuse.
  constexpr int64_t kLargestInArena = int64_t{1} << 44;

  const auto bytes_of = [&](BufferId id) { return values[program_.buffers[id].bytes]; };
  // The largest go first, and the small ones fill the gaps that they leave.
  std::vector<BufferId> order = buffers_;
  std::ranges::sort(order, {}, [&](BufferId id) { return std::pair(~bytes_of(id), id); });

  WorkspacePlan plan;
  plan.places.resize(program_.buffers.size());
  std::vector<Range> taken;
  for (const BufferId id : order) {
    const Device device = program_.buffers[id].device;
    const int64_t largest = device.is_cpu() ? kLargestInArena : kLargestInGpuArena;
    if (bytes_of(id) < 0 || bytes_of(id) > largest) continue;

    taken.clear();
    for (const BufferId other : overlaps_[id]) {
      const int64_t offset = plan.places[other].offset;
      if (offset == WorkspacePlan::kApart) continue;
      taken.push_back({offset, offset + aligned(bytes_of(other), device)});
    }
    const int64_t bytes = aligned(bytes_of(id), device);
    const int64_t offset = best_gap(taken, bytes);

    auto arena = std::ranges::find(plan.arenas, device, &WorkspacePlan::Arena::device);
    if (arena == plan.arenas.end()) arena = plan.arenas.insert(arena, {device});
    arena->bytes = std::max(arena->bytes, offset + bytes);
    plan.places[id] = {static_cast<int>(arena - plan.arenas.begin()), offset};
  }
  return plan;
}

}  // namespace tilefuse::runtime
