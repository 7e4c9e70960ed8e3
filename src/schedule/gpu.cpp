// On a GPU the axes are flattened into one or two bundles, each of which is an axis of a tile with
// a length that is a power of two, masked at its end. A reduction that fits one tile is held in
// registers; a longer one makes one pass over its bundle for each reduction that waits on another.

#include <algorithm>
#include <bit>

#include "graph/builder.h"
#include "schedule/access_pattern.h"
#include "schedule/emitter.h"
#include "schedule/scalar_ops.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {
namespace {

using fusion::Axis;
using fusion::Nest;
using sym::Expr;
using tile::OpKind;
using tile::Value;
using tile::Values;

// About two programs for each multiprocessor of a large GPU.
constexpr int64_t kPrograms = 256;
constexpr int64_t kTileElements = 1024;
constexpr int64_t kLongestHeldRow = 8192;
constexpr int64_t kColumns = 32;
constexpr int64_t kWarpElements = 256;

struct Tiling {
  Nest nest;                    ///< With one axis for each bundle.
  std::vector<int64_t> blocks;  ///< By axis.
  bool looped = false;
};

int64_t power_of_two(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(least, 1))));
}

Nest flatten(Nest nest, const std::vector<std::vector<Axis>>& bundles) {
  constexpr int kFirstBundleId = 1 << 20;
  std::map<int, Expr> values;
  nest.axes.clear();
  for (const std::vector<Axis>& bundle : bundles) {
    if (bundle.empty()) continue;
    sym::Exprs extents;
    for (const Axis& axis : bundle) extents.push_back(axis.extent);
    const Axis flat{kFirstBundleId + static_cast<int>(nest.axes.size()), sym::product(extents),
                    bundle.front().reduced};
    const sym::Exprs digits = sym::unflatten(flat.index(), extents);
    for (size_t i = 0; i < bundle.size(); ++i) values[bundle[i].id] = digits[i];
    nest.axes.push_back(flat);
  }
  for (fusion::Statement& statement : nest.body) {
    fusion::for_each_expr(statement, [&](Expr& expr) {
      expr = sym::recombine(sym::substitute(expr, [&](int id) {
        return values.contains(id) ? std::optional(values.at(id)) : std::nullopt;
      }));
    });
  }
  return nest;
}

// Up to `most` of `extent` for each program, but less while that leaves the device idle.
int64_t share(const Expr& extent, int64_t least, int64_t most) {
  const int64_t block =
      std::clamp(power_of_two(extent.hint() / kPrograms), least, std::max(least, most));
  return extent.constant() ? std::min(block, power_of_two(extent.offset())) : block;
}

Tiling choose_tiling(const Nest& nest) {
  std::vector<Axis> parallel;
  std::vector<Axis> reduced;
  for (const Axis& axis : nest.axes) (axis.reduced ? reduced : parallel).push_back(axis);
  const Expr rows = nest.extent(false);

  if (const auto other = transposed_axis(nest)) {
    const Axis inner = parallel.back();
    parallel.pop_back();
    const auto moved = parallel.begin() + static_cast<ptrdiff_t>(*other);
    std::rotate(moved, moved + 1, parallel.end());
    const int64_t width = std::min(2 * kColumns, power_of_two(inner.extent.hint()));
    return {flatten(nest, {parallel, {inner}}), {2 * kTileElements / width, width}};
  }
  Tiling tiling{flatten(nest, {parallel, reduced})};
  if (reduced.empty()) {
    if (!parallel.empty()) tiling.blocks = {share(rows, kWarpElements, kTileElements)};
    return tiling;
  }

  const Expr length = nest.extent(true);
  const int64_t likely = power_of_two(length.hint());
  int64_t row_block = 1;
  int64_t term_block = 1;
  if (reduces_across_columns(nest)) {
    term_block = std::min(likely, kTileElements / kColumns);
    row_block = share(rows, kColumns, kTileElements / term_block);
  } else {
    const bool held = length.range().hi <= kLongestHeldRow;
    // A length that may change is given room to grow before it needs a second trip.
    term_block =
        held && length.constant() ? likely : std::clamp(likely, 2 * kColumns, 2 * kTileElements);
    row_block = share(rows, 1, kTileElements / term_block);
  }
  if (!parallel.empty()) tiling.blocks.push_back(row_block);
  tiling.blocks.push_back(term_block);
  tiling.looped = length.range().hi > term_block;
  return tiling;
}

class GpuEmitter : public Emitter {
 public:
  GpuEmitter(const graph::Graph& graph, const Tiling& tiling, tile::Builder& builder, bool wide)
      : Emitter(graph, tiling.nest, builder, wide ? tile::Scalar::I64 : tile::Scalar::I32),
        tiling_(tiling),
        in_place_(std::ranges::any_of(tiling.nest.body, [&](const fusion::Statement& statement) {
          const auto* store = statement.as<fusion::Store>();
          return store != nullptr && graph.tensors[store->tensor].overwrites;
        })) {}

  std::vector<Argument> run() {
    place_program();
    if (tiling_.looped) {
      run_passes();
    } else {
      for (int i = 0; i < nest().body.size(); ++i) emit_in_order(i);
    }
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
                        (!axis.reduced || tiling_.looped || axis.extent.constant());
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

  graph::ScalarOp op_of(int i) const {
    const auto* scan = nest().body[i].as<fusion::Scan>();
    return scan != nullptr ? scan->op : nest().body[i].as<fusion::Reduce>()->op;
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

  void run_passes() {
    const int count = static_cast<int>(nest().body.size());
    const auto is_reduce = [&](int i) { return nest().body[i].as<fusion::Reduce>() != nullptr; };
    // A statement's pass is the number of reductions, one after another, that it waits for.
    std::vector<int> passes(count);
    for (int i = 0; i < count; ++i) {
      for (const int need : needs(i)) {
        passes[i] = std::max(passes[i], passes[need] + (is_reduce(need) ? 1 : 0));
      }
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
        const bool along_row = std::ranges::count(axes_of(i), nest().axes.back().id) > 0;
        if (is_reduce(i) || statement.as<fusion::Scan>() != nullptr) {
          folds.push_back(i);
        } else if (is_store) {
          (along_row ? stores : row_stores).push_back(i);
        } else if (!along_row) {
          value(i);
        }
      }
      if (!folds.empty() || !stores.empty()) run_pass(folds, stores);
    }
    for (const int i : row_stores) emit_in_order(i);
  }

  void run_pass(const std::vector<int>& folds, const std::vector<int>& stores) {
    const auto is_scan = [&](int i) { return nest().body[i].as<fusion::Scan>() != nullptr; };
    Values initial;
    for (const int i : folds) initial.push_back(b().broadcast(identity(i), tiling_.blocks));
    const auto step = [&](tile::Builder& inner, const Values& args) {
      Values carried;
      nested(inner, [&] {
        bind_block(rank() - 1, args[0]);
        for (const int i : folds) {
          const Value so_far = args[1 + carried.size()];
          const Value x = terms(i);
          const auto join = [&](Value next) {
            return emit_op(b(), op_of(i), nest().body[i].dtype, {so_far, next});
          };
          if (is_scan(i)) define(i, join(scan_tile(i, x)));
          carried.push_back(join(is_scan(i) ? reduce_tile(i, x) : x));
        }
        for (const int i : stores) emit_in_order(i);
      });
      return carried;
    };
    const Value begin = index(0);
    const Value end = index(nest().axes.back().extent);
    const Values totals = b().loop(begin, end, index(tiling_.blocks.back()), initial, step);
    for (size_t k = 0; k < folds.size(); ++k) {
      if (!is_scan(folds[k])) define(folds[k], reduce_tile(folds[k], totals[k]));
    }
  }

  const Tiling& tiling_;
  bool in_place_;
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

fusion::Limits gpu_limits() {
  return {.programs = 2 * kPrograms, .program_work = kLongestHeldRow, .columns = kColumns};
}

Kernel schedule_for_gpu(const graph::Graph& graph, const Nest& nest, bool wide) {
  const Tiling tiling = choose_tiling(nest);
  Kernel kernel{.programs = 1, .reach = reach_of(nest)};
  int64_t elements = 1;
  for (size_t k = 0; k < tiling.blocks.size(); ++k) {
    const Axis& axis = tiling.nest.axes[k];
    if (!axis.reduced) kernel.programs *= sym::ceil_div(axis.extent, tiling.blocks[k]);
    elements *= tiling.blocks[k];
  }
  constexpr int64_t kMostWarps = 8;
  kernel.num_warps = static_cast<int>(std::clamp<int64_t>(elements / kWarpElements, 1, kMostWarps));

  tile::Function& function = kernel.module.functions.emplace_back();
  function.name = "fused";
  tile::Builder builder(function);
  kernel.arguments = GpuEmitter(graph, tiling, builder, wide).run();
  return kernel;
}

}  // namespace tilefuse::schedule
