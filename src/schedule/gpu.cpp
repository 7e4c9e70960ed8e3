// Writes a GPU kernel for a tiling. A reduction that fits one tile is held in registers. A longer
// one makes one pass over its axis for each reduction that has to wait for another.

#include <algorithm>
#include <map>

#include "graph/builder.h"
#include "schedule/emitter.h"
#include "schedule/gpu_tiling.h"
#include "schedule/one_pass.h"
#include "schedule/scalar_ops.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {
namespace {

using fusion::Axis;
using fusion::Nest;
using graph::ScalarOp;
using sym::Expr;
using tile::OpKind;
using tile::Value;
using tile::Values;

class GpuEmitter : public Emitter {
 public:
  GpuEmitter(const graph::Graph& graph, const GpuTiling& tiling, tile::Builder& builder, bool wide)
      : Emitter(graph, tiling.nest, builder, wide ? tile::Scalar::I64 : tile::Scalar::I32),
        tiling_(tiling),
        in_place_(std::ranges::any_of(tiling.nest.body, [&](const fusion::Statement& statement) {
          const auto* store = statement.as<fusion::Store>();
          return store != nullptr && graph.tensors[store->tensor].overwrites;
        })) {}

  std::vector<Argument> run() {
    hold_watches();
    if (nest().band != 0) {
      run_band();
    } else if (tiling_.looped) {
      place_program();
      run_passes();
    } else {
      place_program();
      for (int i = 0; i < nest().body.size(); ++i) emit_in_order(i);
    }
    emit_held_watches();
    b().finish();
    return arguments();
  }

 private:
  int rank() const { return static_cast<int>(tiling_.blocks.size()); }

  Value widen(Value value) {
    return index_type() == tile::Scalar::I32 ? value
                                             : b().convert(OpKind::ExtSI, value, index_type());
  }

  void bind_block(int axis, Value start) {
    Value lanes = widen(b().make_range(tiling_.blocks[axis]));
    if (rank() == 2) lanes = b().expand_dims(lanes, 1 - axis);
    bind(nest().axes[axis].id, start ? b().apply(OpKind::AddI, {start, lanes}) : lanes);
  }

  void place_program() {
    Value rest = widen(b().program_id(0));
    for (int k = rank(); k-- > 0;) {
      const Axis& axis = nest().axes[k];
      if (axis.reduced) {
        bind_block(k, {});
        continue;
      }
      Value position = rest;
      if (k > 0) {
        const Value count = index(sym::ceil_div(axis.extent, tiling_.blocks[k]));
        position = b().apply(OpKind::RemSI, {rest, count});
        rest = b().apply(OpKind::DivSI, {rest, count});
      }
      bind_block(k, b().apply(OpKind::MulI, {position, index(tiling_.blocks[k])}));
    }
  }

  Value in_bounds(const std::vector<int>& axes) override {
    Value mask;
    for (int k = 0; k < rank(); ++k) {
      const Axis& axis = nest().axes[k];
      // A held row of no elements has no loop to skip, so it needs its mask too.
      const bool full = sym::mod(axis.extent, tiling_.blocks[k]) == 0 &&
                        (!axis.reduced || tiling_.looped || axis.extent.range().lo > 0);
      if (full || std::ranges::count(axes, axis.id) == 0) continue;
      const Value position = index(axis.index());
      mask = both(mask, b().compare(tile::IntPredicate::Slt, position, index(axis.extent)));
    }
    return mask;
  }

  void emit_in_order(int i) {
    if (in_place_ && nest().body[i].as<fusion::Store>() != nullptr) {
      // Several threads may hold one element. All must have read it before one writes it.
      value(nest().body[i].operands[0]);
      b().create_effect(OpKind::Barrier, {});
    }
    value(i);
  }

  Value identity(int i) {
    const DType dtype = nest().body[i].dtype;
    return emit_literal(b(), graph::identity_of(op_of(i), dtype), dtype);
  }

  // One tile of what statement i folds, with its identity in the lanes past the end.
  Value terms(int i) {
    Value x = value(nest().body[i].operands[0]);
    if (const Value inside = in_bounds({nest().axes.back().id}))
      x = b().select(inside, x, identity(i));
    return b().broadcast(x, tiling_.blocks);
  }

  Value reduce_tile(int i, Value x) {
    x = b().reduce({x}, rank() - 1, combiner(op_of(i), nest().body[i].dtype))[0];
    return rank() == 2 ? b().expand_dims(x, 1) : x;
  }

  Value scan_tile(int i, Value x) {
    return b().scan({x}, rank() - 1, combiner(op_of(i), nest().body[i].dtype))[0];
  }

  Value fold(int i) override {
    TF_CHECK(!tiling_.looped, "a fold is needed before its pass");
    return nest().body[i].as<fusion::Scan>() != nullptr ? scan_tile(i, terms(i))
                                                        : reduce_tile(i, terms(i));
  }

  // One program goes through a band of rows, and holds a sum for each lane of its tile.
  void run_band() {
    std::vector<int> sums;
    Values initial;
    for (int i = 0; i < nest().body.size(); ++i) {
      const auto* store = nest().body[i].as<fusion::Store>();
      if (store == nullptr || !store->sums_band) continue;
      sums.push_back(i);
      initial.push_back(b().broadcast(zero(i), tiling_.blocks));
    }
    const Axis& rows = nest().axes[0];
    const Value first = b().apply(OpKind::MulI, {widen(b().program_id(0)), index(nest().band)});
    const Value end = b().apply(
        OpKind::MinSI, {b().apply(OpKind::AddI, {first, index(nest().band)}), index(rows.extent)});
    bind_block(1, {});
    const auto step = [&](tile::Builder& inner, const Values& args) {
      Values carried;
      nested(inner, [&] {
        bind_block(0, args[0]);
        for (int i = 0; i < nest().body.size(); ++i) {
          if (std::ranges::count(sums, i) == 0) value(i);
        }
        for (const int i : sums) {
          Value x = value(nest().body[i].operands[0]);
          if (const Value inside = in_bounds({rows.id})) x = b().select(inside, x, zero(i));
          carried.push_back(
              emit_op(b(), ScalarOp::Add, nest().body[i].dtype, {args[1 + carried.size()], x}));
        }
      });
      return carried;
    };
    const Values totals = b().loop(first, end, index(tiling_.blocks[0]), initial, step);

    bind(rows.id, first);
    for (size_t k = 0; k < sums.size(); ++k) {
      const fusion::Statement& statement = nest().body[sums[k]];
      const auto& store = *statement.as<fusion::Store>();
      const Value total = b().reduce({totals[k]}, 0, combiner(ScalarOp::Add, statement.dtype))[0];
      const Value to = pointer(store.tensor, statement.dtype, store.offset);
      b().store(to, b().expand_dims(total, 0), in_bounds({nest().axes[1].id}));
    }
  }

  Value zero(int i) { return emit_literal(b(), {0}, nest().body[i].dtype); }

  bool along_row(int i) const { return std::ranges::count(axes_of(i), nest().axes.back().id) > 0; }

  void run_passes() {
    const int count = static_cast<int>(nest().body.size());
    const auto is_reduce = [&](int i) { return nest().body[i].as<fusion::Reduce>() != nullptr; };
    // A statement's pass is the number of reductions, one after another, that it waits for.
    std::vector<int> passes(count);
    const auto ready = [&](int i) { return passes[i] + (is_reduce(i) ? 1 : 0); };
    for (int i = 0; i < count; ++i) {
      const auto sum = as_early_sum(nest(), i);
      if (sum && !along_row(sum->center) && ready(sum->terms) < ready(sum->center)) {
        early_sums_.emplace(i, *sum);
        passes[i] = ready(sum->center) - 1;
        continue;
      }
      for (const int need : needs(i)) passes[i] = std::max(passes[i], ready(need));
    }
    const int last = std::ranges::max(passes);
    std::vector<int> row_stores;
    for (int pass = 0; pass <= last; ++pass) {
      std::vector<int> folds;
      std::vector<int> stores;
      for (int i = 0; i < count; ++i) {
        const fusion::Statement& statement = nest().body[i];
        const bool is_store = statement.as<fusion::Store>() != nullptr;
        // Memory that a later pass reads again must not change before then.
        if ((is_store && in_place_ ? last : passes[i]) != pass) continue;
        if (is_reduce(i) || statement.as<fusion::Scan>() != nullptr) {
          folds.push_back(i);
        } else if (is_store) {
          (along_row(i) ? stores : row_stores).push_back(i);
        } else if (!along_row(i)) {
          value(i);
        }
      }
      if (!folds.empty() || !stores.empty()) run_pass(folds, stores);
    }
    for (const int i : row_stores) emit_in_order(i);
  }

  // Whether it is a maximum that an early sum needs of each tile. It then takes no tile of its own.
  bool is_peak(int i) const {
    return std::ranges::any_of(early_sums_, [&](const auto& entry) {
      return entry.second.kind == EarlySum::Kind::Exponentials && entry.second.center == i;
    });
  }

  // Advances fold i by one tile.
  Values advance(int i, const Values& so_far) {
    const DType dtype = nest().body[i].dtype;
    if (const auto early = early_sums_.find(i); early != early_sums_.end()) {
      const Value x = b().broadcast(value(early->second.terms), tiling_.blocks);
      const int center = early->second.center;
      const Value peak = is_peak(center) ? reduce_tile(center, terms(center)) : Value{};
      return early->second.advance(b(), so_far, x, in_bounds({nest().axes.back().id}), peak);
    }
    const Value x = terms(i);
    const auto join = [&](Value next) { return emit_op(b(), op_of(i), dtype, {so_far[0], next}); };
    if (is_peak(i)) return {join(reduce_tile(i, x))};
    if (nest().body[i].as<fusion::Scan>() == nullptr) return {join(x)};
    define(i, join(scan_tile(i, x)));
    return {join(reduce_tile(i, x))};
  }

  void run_pass(const std::vector<int>& folds, const std::vector<int>& stores) {
    Values initial;
    std::vector<ptrdiff_t> starts{0};
    for (const int i : folds) {
      if (const auto early = early_sums_.find(i); early != early_sums_.end()) {
        std::ranges::copy(early->second.initial(b(), tiling_.blocks), std::back_inserter(initial));
      } else if (is_peak(i)) {
        initial.push_back(rank() == 1 ? identity(i)
                                      : b().broadcast(identity(i), {tiling_.blocks[0], 1}));
      } else {
        initial.push_back(b().broadcast(identity(i), tiling_.blocks));
      }
      starts.push_back(std::ssize(initial));
    }
    const auto state = [&](Values::const_iterator all, size_t k) {
      return Values(all + starts[k], all + starts[k + 1]);
    };
    const auto step = [&](tile::Builder& inner, const Values& args) {
      Values carried;
      nested(inner, [&] {
        bind_block(rank() - 1, args[0]);
        for (size_t k = 0; k < folds.size(); ++k) {
          std::ranges::copy(advance(folds[k], state(args.begin() + 1, k)),
                            std::back_inserter(carried));
        }
        for (const int i : stores) emit_in_order(i);
      });
      return carried;
    };
    const Value begin = index(0);
    const Value end = index(nest().axes.back().extent);
    const Values totals = b().loop(begin, end, index(tiling_.blocks.back()), initial, step);
    for (size_t k = 0; k < folds.size(); ++k) {
      const int i = folds[k];
      if (nest().body[i].as<fusion::Scan>() != nullptr) continue;
      Value lanes = totals[starts[k]];
      if (const auto early = early_sums_.find(i); early != early_sums_.end()) {
        lanes = early->second.finish(b(), state(totals.begin(), k), value(early->second.center));
      }
      define(i, is_peak(i) ? lanes : reduce_tile(i, lanes));
    }
  }

  const GpuTiling& tiling_;
  bool in_place_;
  std::map<int, EarlySum> early_sums_;  // By statement.
};

// Twice the largest number that index arithmetic starts from, which leaves room for a last block.
Expr reach_of(const Nest& nest) {
  Expr largest = nest.extent(false) * nest.extent(true);
  for (const Expr& span : nest.spans) largest = sym::max(largest, span);
  const auto note_constants = [&](const Expr& expr) {
    constexpr int64_t kPastAny = int64_t{1} << 40;
    largest = sym::max(largest, std::abs(std::clamp(expr.offset(), -kPastAny, kPastAny)));
  };
  for (const fusion::Statement& statement : nest.body) {
    if (statement.as<fusion::Evaluate>() != nullptr) continue;
    fusion::for_each_expr(statement, [&](const Expr& expr) {
      sym::for_each_atom(expr, [&](const sym::Atom& atom) {
        if (atom.has_index) note_constants(atom.a);
      });
    });
  }
  return largest * 2;
}

}  // namespace

Kernel schedule_for_gpu(const graph::Graph& graph, const Nest& nest, bool wide) {
  const GpuTiling tiling = choose_gpu_tiling(nest);
  Kernel kernel{.programs = tiling.programs(),
                .num_warps = tiling.num_warps,
                .reach = reach_of(nest),
                .most_warps = tiling.most_warps};
  tile::Function& function = kernel.module.functions.emplace_back();
  function.name = "fused";
  tile::Builder builder(function);
  kernel.arguments = GpuEmitter(graph, tiling, builder, wide).run();
  tile::walk(function.body, [&](tile::Op& op) {
    if (op.kind == OpKind::For && tiling.num_stages > 1) {
      op.attrs.set("tt.num_stages", tile::Verbatim{cat(tiling.num_stages, " : i32")});
    }
  });
  return kernel;
}

}  // namespace tilefuse::schedule
