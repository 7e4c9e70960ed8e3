#include "cpu/plan.h"

#include <algorithm>
#include <set>
#include <utility>

#include "cpu/cost.h"
#include "support/error.h"

namespace tilefuse::cpu {

using namespace tile;

namespace {

constexpr int kNoNest = -1;

/// Up to this cost, computing a value again beats a trip through a buffer.
constexpr int kRecomputeCost = 4;

/// Longer chains of lazy ops are cut, which bounds recursion here and the size of blocks in LLVM.
constexpr int kLongestChain = 200;

struct Access {
  const Op* op;
  bool aligned;
};

enum class Ordering : uint8_t { Free, NeedsCheck, Conflict };

/// Plans one block in program order. One nest at a time is open to further roots. Scalar ops move
/// ahead of it unless they need its results.
class BlockPlanner {
 public:
  BlockPlanner(const Analysis& analysis, Plan& plan, const Block& block, std::vector<int> kept_in)
      : analysis_(analysis),
        plan_(plan),
        block_(block),
        kept_in_(std::move(kept_in)),
        computed_in_(kept_in_.size(), kNoNest),
        last_use_(kept_in_.size(), -1) {
    for (size_t i = 0; i < block.ops.size(); ++i) {
      for (const Value used : uses(block.ops[i])) last_use_[used.id] = static_cast<int>(i);
    }
  }

  void run() {
    for (const Op& op : block_.ops) {
      place(op);
      ++position_;
    }
    plan_.blocks[&block_] = std::move(result_);
  }

 private:
  struct OpenNest {
    int id = kNoNest;
    std::vector<Access> loads = {};
    std::vector<const Op*> stores = {};
    std::vector<Step> followers = {};  ///< Scalar ops that must come after it.
    std::set<int> late = {};           ///< Values that exist only after it.
  };

  static std::vector<Value> uses(const Op& op) {
    std::vector<Value> values = op.operands;
    for (const Region& region : op.regions) {
      walk(region, [&](const Op& inner) {
        values.insert(values.end(), inner.operands.begin(), inner.operands.end());
      });
    }
    return values;
  }

  const Type& type(Value value) const { return analysis_.type(value); }

  /// The op that computes a tile on demand, unless the tile is in a buffer.
  const Op* recipe(Value value) const {
    const Op* op = analysis_.definition(value);
    return op != nullptr && analysis_.is_lazy(*op) && kept_in_[value.id] == kNoNest ? op : nullptr;
  }

  void place(const Op& op) {
    if (analysis_.is_lazy(op)) return place_lazy(op);
    const bool on_tiles = !op.operands.empty() && type(op.operands[0]).is_tile();
    switch (op.kind) {
      case OpKind::Store: return on_tiles ? place_store(op) : place_alone(op);
      case OpKind::Prefetch: return place_in_open_nest(op);
      case OpKind::Reduce:
      case OpKind::Scan: return place_combiner(op);
      case OpKind::AtomicRmw:
      case OpKind::AtomicCas:
      case OpKind::Assert:
      case OpKind::Histogram: return on_tiles ? place_in_own_nest(op) : place_alone(op);
      default: break;
    }
    const auto is_tile = [&](Value value) { return type(value).is_tile(); };
    const bool plain = op.regions.empty() && !has_effects(op) && !info(op.kind).terminator &&
                       std::ranges::none_of(op.operands, is_tile) &&
                       std::ranges::none_of(op.results, is_tile);
    plain ? place_scalar(op) : place_alone(op);
  }

  void place_lazy(const Op& op) {
    // These read their source in no order that a nest could follow.
    if (op.kind == OpKind::Cat) keep(op.operands[1]);
    if (op.kind == OpKind::Cat || op.kind == OpKind::Gather ||
        (op.kind == OpKind::Reshape && !analysis_.is_view(op))) {
      keep(op.operands[0]);
    }
    defined_.insert(defined_.end(), op.results.begin(), op.results.end());
    int depth = 1;
    for (const Value operand : op.operands) {
      if (recipe(operand) != nullptr) depth = std::max(depth, depths_[operand.id] + 1);
    }
    for (const Value result : op.results) depths_[result.id] = depth;
    if (has_effects(op) || depth > kLongestChain) {
      close();
      keep(op.results[0]);
      close();
    }
  }

  void place_scalar(const Op& op) {
    const bool reads_a_store =
        op.kind == OpKind::Load && std::ranges::any_of(open_.stores, [&](const Op* store) {
          return analysis_.may_alias(store->operands[0], op.operands[0]);
        });
    if (reads_a_store) close();
    if (!any_late(op.operands)) return result_.steps.push_back({&op});
    // A later store must not join the nest and so pass this load, nor a nest's length be late.
    if (op.kind == OpKind::Load || op.kind == OpKind::Extent) {
      close();
      return result_.steps.push_back({&op});
    }
    open_.followers.push_back({&op});
    for (const Value result : op.results) open_.late.insert(result.id);
  }

  /// An op that takes whole tiles from buffers, has regions, or has an effect on scalars.
  void place_alone(const Op& op) {
    for (const Value operand : op.operands) keep(operand);
    enter(op);
    close();
    plan_regions(op);
    result_.steps.push_back({&op});
  }

  void place_in_own_nest(const Op& op) {
    enter(op);
    for (const Value operand : op.operands) {
      if (op.kind == OpKind::Assert) continue;
      if (op.kind != OpKind::Histogram) secure(operand, op.operands[0]);
      // The nest handles one element at a time.
      if (cost_exceeds(operand, kRecomputeCost)) settle(operand);
    }
    keep_repeated(op.operands);
    close();
    add_root({&op});
    close();
  }

  void place_in_open_nest(const Op& op) {
    keep_repeated(op.operands);
    if (!can_join({&op})) close();
    add_root({&op});
    for (const Value result : op.results) open_.late.insert(result.id);
  }

  void place_combiner(const Op& op) {
    if (combines_lanes(op) && !is_reverse_scan(op)) return place_in_open_nest(op);
    for (const Value operand : op.operands) keep(operand);
    enter(op);
    close();
    if (!combines_lanes(op)) plan_regions(op);
    add_root({&op});
    close();
  }

  void place_store(const Op& store) {
    const Value pointer = store.operands[0];
    enter(store);
    keep_repeated(store.operands);
    std::vector<OverlapCheck> checks;
    if (!order_after(store, loads_of(store.operands), checks)) {
      for (const Value operand : store.operands) secure(operand, pointer);
      close();
      checks.clear();
    }
    std::vector<Access> earlier = open_.loads;
    for (const Op* other : open_.stores) earlier.push_back({other, true});
    std::vector<OverlapCheck> joined = checks;
    if (can_join({&store}) && order_after(store, earlier, joined) && can_defer_all(store, joined)) {
      checks = joined;
    } else {
      close();
    }
    add_root({&store});
    open_.stores.push_back(&store);
    auto& all = plan_.nests[open_.id].checks;
    for (const OverlapCheck& check : checks) {
      const auto same = [&](const OverlapCheck& c) {
        return c.store == check.store && c.other == check.other && c.aligned == check.aligned;
      };
      if (std::ranges::none_of(all, same)) all.push_back(check);
    }
  }

  /// Deals with what the op's writes and regions mean for lazy values.
  void enter(const Op& op) {
    if (op.kind == OpKind::Barrier) return;
    std::vector<Value> written;
    bool unknown_writes = false;
    const auto note = [&](const Op& inner) {
      if (inner.kind == OpKind::Store) written.push_back(inner.operands[0]);
      // Through an atomic, other programs' writes to anything become visible.
      unknown_writes |= inner.kind == OpKind::AtomicRmw || inner.kind == OpKind::AtomicCas;
    };
    note(op);
    for (const Region& region : op.regions) walk(region, note);

    if (!op.regions.empty()) {
      for (const Value used : uses(op)) {
        if (std::ranges::count(defined_, used) > 0) settle(used);
      }
    }
    std::erase_if(defined_, [&](Value value) { return last_use_[value.id] < position_; });
    for (const Value value : defined_) {
      if (last_use_[value.id] == position_) continue;
      if (unknown_writes) secure(value, {});
      for (const Value pointer : written) secure(value, pointer);
    }
  }

  void plan_regions(const Op& op) {
    for (const Region& region : op.regions) {
      BlockPlanner(analysis_, plan_, region.blocks.front(), kept_in_).run();
    }
  }

  // Memory order.

  std::vector<Access> loads_of(const std::vector<Value>& values) const {
    std::vector<Access> loads;
    const size_t loops = loop_shape(type(values[0]).shape).size();
    visit_tiles(analysis_, values, [&](Value value, const Index& index) {
      const Op* op = recipe(value);
      if (op != nullptr && op->kind == OpKind::Load)
        loads.push_back({op, is_aligned(index, loops)});
      return op != nullptr;
    });
    return loads;
  }

  /// Whether a store can be repeated after its nest from a buffer of its values.
  bool can_defer(const Op& store) const {
    const Value mask = mask_of(store);
    return static_size(type(store.operands[0]).shape) && analysis_.is_affine(store.operands[0]) &&
           (!mask || analysis_.is_symbolic(mask));
  }

  bool can_defer_all(const Op& store, const std::vector<OverlapCheck>& checks) const {
    if (checks.empty() && plan_.nests[open_.id].checks.empty()) return true;
    return can_defer(store) &&
           std::ranges::all_of(open_.stores, [&](const Op* other) { return can_defer(*other); });
  }

  Ordering ordering(const Op& store, const Access& earlier) const {
    const Value pointer = store.operands[0];
    const Value other = earlier.op->operands[0];
    if (!analysis_.may_alias(pointer, other)) return Ordering::Free;
    const Op* source = analysis_.definition(pointer);
    if (earlier.aligned && source != nullptr && source->kind == OpKind::Strided &&
        analysis_.same_elements(pointer, other)) {
      return Ordering::Free;
    }
    const bool checkable =
        can_defer(store) && analysis_.is_affine(other) && static_size(type(other).shape);
    return checkable ? Ordering::NeedsCheck : Ordering::Conflict;
  }

  /// Whether `store` can share a nest with accesses that come before it, given further `checks`.
  bool order_after(const Op& store, const std::vector<Access>& earlier,
                   std::vector<OverlapCheck>& checks) const {
    for (const Access& access : earlier) {
      const Ordering found = ordering(store, access);
      if (found == Ordering::Conflict) return false;
      if (found == Ordering::NeedsCheck) checks.push_back({&store, access.op, access.aligned});
    }
    return true;
  }

  /// Makes `value` immune to writes through `pointer`, or to all writes if there is none.
  void secure(Value value, Value pointer) {
    const Op* op = recipe(value);
    if (op == nullptr) return;
    const bool exposed = std::ranges::any_of(loads_of({value}), [&](const Access& load) {
      return !pointer || analysis_.may_alias(load.op->operands[0], pointer);
    });
    if (!exposed) return;
    if (!is_addressing(analysis_, *op)) return keep(value);
    for (const Value operand : op->operands) secure(operand, pointer);
  }

  // Choosing what to keep.

  bool cost_exceeds(Value value, int limit) const {
    int total = 0;
    visit_tiles(analysis_, {value}, [&](Value tile, const Index&) {
      const Op* op = recipe(tile);
      total += op != nullptr ? cost_of(analysis_, *op) : 1;
      return op != nullptr && total <= limit;
    });
    return total > limit;
  }

  /// Makes `value` cheap to compute any number of times, whatever is written meanwhile.
  void settle(Value value) {
    const Op* op = recipe(value);
    if (op == nullptr || (!cost_exceeds(value, kRecomputeCost) && loads_of({value}).empty()))
      return;
    if (!is_addressing(analysis_, *op)) return keep(value);
    for (const Value operand : op->operands) settle(operand);
  }

  /// Gives a nest of their own to costly values that a nest over `inputs` would compute many times.
  void keep_repeated(const std::vector<Value>& inputs) {
    const int loops = static_cast<int>(loop_shape(type(inputs[0]).shape).size());
    visit_tiles(analysis_, inputs, [&](Value value, const Index& index) {
      const Op* op = recipe(value);
      if (op == nullptr) return false;
      const bool repeated = std::ranges::count(index, kZero) + loops > std::ssize(index);
      if (!repeated || is_addressing(analysis_, *op)) return true;
      // The others move out of the inner loop, where they only lose the use of vectors.
      const bool in_inner_loop = std::ranges::count(index, loops - 1) > 0;
      const bool worth_vectors = static_size(type(value).shape).value_or(0) >= 4;
      if ((in_inner_loop && cost_exceeds(value, kRecomputeCost)) ||
          (worth_vectors && cost_exceeds(value, 2 * kRecomputeCost))) {
        keep(value);
        return false;
      }
      return true;
    });
  }

  /// Puts a tile in a buffer, from a nest that computes it anyway if there is one.
  void keep(Value value) {
    if (recipe(value) == nullptr) return;
    if (computed_in_[value.id] == kNoNest) {
      keep_repeated({value});
      if (!can_join({nullptr, value})) close();
      add_root({nullptr, value});
    } else {
      plan_.nests[computed_in_[value.id]].roots.push_back({nullptr, value});
    }
    kept_in_[value.id] = computed_in_[value.id];
    if (!is_in(block_, analysis_.definition(value))) result_.borrowed.push_back(value);
  }

  // The open nest.

  bool any_late(const std::vector<Value>& values) const {
    return std::ranges::any_of(values, [&](Value v) { return open_.late.contains(v.id); });
  }

  bool can_join(const Root& root) const {
    const std::vector<Value> inputs = root.inputs();
    const Shape shape = loop_shape(type(inputs[0]).shape);
    if (open_.id == kNoNest || plan_.nests[open_.id].shape != shape) return false;
    bool possible = root.op == nullptr || !any_late(uses(*root.op));
    visit_tiles(analysis_, inputs, [&](Value value, const Index& index) {
      possible &= !open_.late.contains(value.id);
      if (kept_in_[value.id] == open_.id) possible &= is_aligned(index, shape.size());
      const Op* op = recipe(value);
      if (op == nullptr) return false;
      possible &= !any_late(op->operands);
      if (op->kind == OpKind::Load) {
        possible &= std::ranges::none_of(open_.stores, [&](const Op* store) {
          return analysis_.may_alias(store->operands[0], op->operands[0]);
        });
      }
      return possible;
    });
    return possible;
  }

  void add_root(const Root& root) {
    const std::vector<Value> inputs = root.inputs();
    const Shape shape = loop_shape(type(inputs[0]).shape);
    if (open_.id == kNoNest) {
      open_.id = static_cast<int>(plan_.nests.size());
      plan_.nests.push_back({shape});
    }
    plan_.nests[open_.id].roots.push_back(root);
    std::vector<Value> visited;
    visit_tiles(analysis_, inputs, [&](Value value, const Index& index) {
      const Op* op = recipe(value);
      if (op == nullptr) return false;
      const int earlier = computed_in_[value.id];
      if (earlier != kNoNest && earlier != open_.id && !is_addressing(analysis_, *op) &&
          cost_exceeds(value, kRecomputeCost)) {
        keep(value);
        return false;
      }
      const bool aligned = is_aligned(index, shape.size());
      if (op->kind == OpKind::Load) open_.loads.push_back({op, aligned});
      if (aligned) visited.push_back(value);
      return true;
    });
    for (const Value value : visited) computed_in_[value.id] = open_.id;
  }

  void close() {
    if (open_.id == kNoNest) return;
    result_.steps.push_back({nullptr, open_.id});
    result_.steps.insert(result_.steps.end(), open_.followers.begin(), open_.followers.end());
    open_ = {};
  }

  const Analysis& analysis_;
  Plan& plan_;
  const Block& block_;
  BlockPlan result_;

  std::vector<int> kept_in_;
  std::vector<int> computed_in_;  ///< The latest nest of this block that visits all of the value.
  std::vector<int> last_use_;
  std::map<int, int> depths_;
  std::vector<Value> defined_;  ///< This block's lazy values that may still be used.
  int position_ = 0;
  OpenNest open_;
};

}  // namespace

Plan plan_nests(const Analysis& analysis) {
  Plan plan;
  const Function& function = analysis.function();
  BlockPlanner(analysis, plan, function.body.blocks.front(),
               std::vector<int>(function.types.size(), kNoNest))
      .run();
  return plan;
}

void visit_tiles(const Analysis& analysis, const std::vector<Value>& inputs,
                 const std::function<bool(Value, const Index&)>& visit) {
  std::set<std::pair<int, Index>> seen;
  std::vector<std::pair<Value, Index>> pending;
  for (auto input = inputs.rbegin(); input != inputs.rend(); ++input) {
    pending.emplace_back(*input, natural_index(analysis.type(*input).shape));
  }
  while (!pending.empty()) {
    const auto [value, index] = std::move(pending.back());
    pending.pop_back();
    if (!analysis.type(value).is_tile() || !seen.emplace(value.id, index).second) continue;
    if (!visit(value, index)) continue;
    const Op& op = *analysis.definition(value);
    for (size_t i = op.operands.size(); i-- > 0;) {
      pending.emplace_back(op.operands[i], analysis.operand_index(op, i, index));
    }
  }
}

bool is_aligned(const Index& index, size_t loops) {
  size_t next = 0;
  for (const int coordinate : index) {
    if (coordinate != kZero && coordinate != static_cast<int>(next++)) return false;
  }
  return next == loops;
}

}  // namespace tilefuse::cpu
