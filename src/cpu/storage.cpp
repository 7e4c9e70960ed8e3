#include "cpu/storage.h"

#include <algorithm>
#include <numeric>

#include "runtime/cpu_abi.h"

namespace tilefuse::cpu {

using namespace tile;
namespace abi = runtime::cpu_abi;

namespace {

/// Guesses that only decide whether a launch is worth threads.
constexpr double kTypicalTrips = 8;
constexpr int64_t kTypicalExtent = 1024;
constexpr double kProductsPerElement = 16;

/// Up to this size, a tile with run-time extents gets room in the arena for the most it can hold.
constexpr int64_t kLargestBoundedTile = 1 << 16;

/// The steps, numbered in program order, during which a buffer holds something.
struct Lifetime {
  int first = -1;
  int last = -1;
  int last_read = -1;
  int last_unaligned_read = -1;

  bool exists() const { return first >= 0; }
  void touch(int time) {
    first = exists() ? std::min(first, time) : time;
    last = std::max(last, time);
  }
};

class StoragePlanner {
 public:
  StoragePlanner(const Analysis& analysis, Plan& plan)
      : analysis_(analysis),
        plan_(plan),
        lifetimes_(analysis.function().types.size()),
        leader_(lifetimes_.size()),
        kept_(lifetimes_.size()) {
    std::iota(leader_.begin(), leader_.end(), 0);
  }

  Storage run() {
    visit(analysis_.function().body.blocks.front(), 1);
    for (Nest& nest : plan_.nests) {
      std::erase_if(nest.roots, [&](const Root& root) {
        if (root.op != nullptr || lifetimes_[root.kept.id].last_read >= 0) return false;
        if (has_effects(*analysis_.definition(root.kept))) return false;
        lifetimes_[root.kept.id] = {};
        return true;
      });
    }
    return lay_out();
  }

 private:
  struct Request {
    Lifetime lifetime;
    const Type* type;
    std::vector<Buffer*> users;
  };

  bool is_tile(Value value) const { return analysis_.type(value).is_tile(); }

  void write(Value value) {
    if (is_tile(value)) lifetimes_[value.id].touch(time_);
  }

  void read(Value value, bool aligned) {
    if (!is_tile(value)) return;
    Lifetime& lifetime = lifetimes_[value.id];
    lifetime.touch(time_);
    lifetime.last_read = time_;
    if (!aligned) lifetime.last_unaligned_read = time_;
  }

  void count_work(const Shape& shape, double times) {
    for (const Dim dim : shape) times *= analysis_.largest_size({dim}).value_or(kTypicalExtent);
    work_ += times;
  }

  void visit(const Block& block, double times) {
    const BlockPlan& block_plan = plan_.blocks.at(&block);
    for (const Step& step : block_plan.steps) {
      ++time_;
      step.op != nullptr ? visit(*step.op, times) : visit(plan_.nests[step.nest], times);
    }
    for (const Value value : block_plan.borrowed) kept_[value.id] = false;
  }

  void visit(const Nest& nest, double times) {
    count_work(nest.shape, times);
    for (const Root& root : nest.roots) {
      visit_tiles(analysis_, root.inputs(), [&](Value value, const Index& index) {
        const Op* op = analysis_.definition(value);
        if (op != nullptr && analysis_.is_lazy(*op) && !kept_[value.id]) return true;
        read(value, is_aligned(index, nest.shape.size()));
        return false;
      });
    }
    const int start = time_;
    for (const Root& root : nest.roots) {
      if (root.op == nullptr) {
        write(root.kept);
        kept_[root.kept.id] = true;
        continue;
      }
      for (const Value result : root.op->results) write(result);
      if (root.op->kind == OpKind::Store && !nest.checks.empty()) {
        deferred_.emplace_back(root.op, time_);
      }
      if (!root.op->regions.empty() && !combines_lanes(*root.op)) {
        visit(root.op->regions[0].blocks.front(), times);
        for (const Value result : root.op->results) write(result);
        span_loop(start + 1);
      }
    }
  }

  void visit(const Op& op, double times) {
    work_ += times;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      read(op.operands[i], op.kind == OpKind::Dot && i == 2);
    }
    if (op.kind == OpKind::Dot) {
      const double columns = analysis_.type(op.results[0]).shape.back();
      count_work(analysis_.type(op.operands[0]).shape, times * columns / kProductsPerElement);
    }
    if (op.regions.empty()) {
      for (const Value result : op.results) write(result);
    } else {
      visit_control(op, times);
    }
  }

  void visit_control(const Op& op, double times) {
    const bool is_loop = op.kind != OpKind::If;
    const std::vector<Transfer> transfers = transfers_of(op);
    for (const Transfer& transfer : transfers) write(transfer.destination);
    const int start = time_ + 1;
    for (const Region& region : op.regions) {
      visit(region.blocks.front(), is_loop ? times * kTypicalTrips : times);
    }
    for (const Transfer& transfer : transfers) {
      if (is_tile(transfer.source) && can_share(op, transfer)) {
        leader_[leader(transfer.source.id)] = leader(transfer.destination.id);
      }
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      write(op.results[i]);
      if (is_loop) leader_[op.results[i].id] = leader(loop_state(op, i).id);
    }
    if (is_loop) span_loop(start);
  }

  /// Whether the source can be computed straight into the destination.
  bool can_share(const Op& op, const Transfer& transfer) const {
    if (op.kind != OpKind::For || transfer.op == &op) return true;
    // The next value of a carried tile must not overwrite what is still to be read.
    const Lifetime& old_value = lifetimes_[transfer.destination.id];
    const int written = lifetimes_[transfer.source.id].first;
    return old_value.last_read <= written && old_value.last_unaligned_read < written;
  }

  /// What a loop uses from outside must last through all its trips.
  void span_loop(int start) {
    for (Lifetime& lifetime : lifetimes_) {
      if (lifetime.exists() && lifetime.first < start && lifetime.last >= start - 1) {
        lifetime.touch(time_);
      }
    }
  }

  int leader(int id) const { return leader_[id] == id ? id : leader(leader_[id]); }

  Storage lay_out() {
    Storage storage;
    storage.work = static_cast<int64_t>(std::min(work_, 1e15));
    std::map<int, Request> shared;
    for (int id = 0; id < std::ssize(lifetimes_); ++id) {
      if (!lifetimes_[id].exists()) continue;
      Request& request = shared[leader(id)];
      request.lifetime.touch(lifetimes_[id].first);
      request.lifetime.touch(lifetimes_[id].last);
      request.type = &analysis_.type({id});
      request.users.push_back(&storage.of_value[id]);
    }
    std::vector<Request> requests;
    requests.reserve(shared.size() + deferred_.size());
    for (auto& [id, request] : shared) requests.push_back(std::move(request));
    for (const auto& [store, time] : deferred_) {
      requests.push_back(
          {{time, time}, &analysis_.type(store->operands[1]), {&storage.of_deferred_store[store]}});
    }
    std::ranges::stable_sort(requests, {}, [](const Request& r) { return r.lifetime.first; });

    struct Taken {
      int64_t end;
      int until;
    };
    std::map<int64_t, Taken> arena;  // By offset.
    std::vector<int> slot_taken_until;
    for (const Request& request : requests) {
      const int first = request.lifetime.first;
      const int last = request.lifetime.last;
      Buffer buffer;
      const auto elements = analysis_.largest_size(request.type->shape);
      if (elements && (static_size(request.type->shape) || *elements <= kLargestBoundedTile)) {
        const int64_t unit = abi::kScratchAlignment;
        const int64_t bytes = (*elements * element_bytes(*request.type) + unit - 1) / unit * unit;
        std::erase_if(arena, [&](const auto& entry) { return entry.second.until < first; });
        int64_t offset = 0;
        for (const auto& [begin, taken] : arena) {
          if (offset + bytes <= begin) break;
          offset = taken.end;
        }
        arena[offset] = {offset + bytes, last};
        buffer.offset = offset;
        storage.arena_bytes = std::max(storage.arena_bytes, offset + bytes);
      } else {
        while (buffer.slot < std::ssize(slot_taken_until) &&
               slot_taken_until[buffer.slot] >= first) {
          ++buffer.slot;
        }
        slot_taken_until.resize(std::max<size_t>(slot_taken_until.size(), buffer.slot + 1));
        slot_taken_until[buffer.slot] = last;
      }
      for (Buffer* user : request.users) *user = buffer;
    }
    storage.spare_slot = static_cast<int>(slot_taken_until.size());
    return storage;
  }

  const Analysis& analysis_;
  Plan& plan_;
  std::vector<Lifetime> lifetimes_;
  std::vector<int> leader_;  ///< Values with one leader share a buffer.
  std::vector<bool> kept_;
  std::vector<std::pair<const Op*, int>> deferred_;
  int time_ = 0;
  double work_ = 0;
};

}  // namespace

int element_bytes(const Type& type) {
  return type.is_pointer() ? 8 : (bit_width(type.scalar) + 7) / 8;
}

Storage assign_storage(const Analysis& analysis, Plan& plan) {
  return StoragePlanner(analysis, plan).run();
}

}  // namespace tilefuse::cpu
