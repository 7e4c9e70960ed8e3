// Writes a CPU kernel for a tiling. Its tile has exactly the extents of a block, so nothing is
// masked, and its last axis is the one that is vectorized.

#include <algorithm>
#include <set>
#include <span>

#include "graph/builder.h"
#include "schedule/cpu_emitter.h"
#include "schedule/cpu_tiling.h"
#include "schedule/lookahead.h"
#include "schedule/scalar_ops.h"
#include "symbolic/analysis.h"
#include "tile/attributes.h"

namespace tilefuse::schedule {
namespace {

using fusion::Axis;
using graph::ScalarOp;
using sym::Expr;
using tile::OpKind;
using tile::Value;

class CpuEmitter : public TileEmitter {
 public:
  CpuEmitter(const graph::Graph& graph, const fusion::Nest& nest, tile::Builder& builder,
             const CpuTiling& tiling)
      : TileEmitter(graph, nest, builder),
        loops_(tiling.loops),
        lookaheads_(choose_lookaheads(nest, tiling)) {}

  std::vector<Argument> run(std::span<const Axis> serial) {
    place_program();
    const auto rows = std::ranges::find_if(loops_, &Blocked::rows_per_trip);
    if (rows != loops_.end()) reduce_in_loop(*rows);
    emit_body(serial);
    b().finish();
    return arguments();
  }

 private:
  // Writes that may collide are made in order by one program, so a sum is always the same.
  void emit_body(std::span<const Axis> serial) {
    if (serial.empty()) {
      if (looped_.empty()) prefetch();
      for (int i = 0; i < nest().body.size(); ++i) {
        if (!looped_.contains(i)) value(i);
      }
      return;
    }
    const Value end = index(serial.front().extent);
    b().loop(index(0), end, index(1), {}, [&](tile::Builder& inner, const tile::Values& args) {
      nested(inner, [&] {
        bind(serial.front().id, args[0]);
        emit_body(serial.subspan(1));
      });
      return tile::Values{};
    });
  }

  void prefetch() {
    // The checks of indices come first, so that the prefetches share a loop with the accesses.
    for (const Lookahead& ahead : lookaheads_) {
      for (const int lookup : ahead.lookups) value(lookup);
    }
    for (const Lookahead& ahead : lookaheads_) {
      const std::vector<TileAxis> tile = tile_;
      const Value there = pointer_elsewhere(ahead.access, ahead.lookups, [&] { move_on(ahead); });
      tile_ = tile;
      b().create_effect(OpKind::Prefetch, {there});
    }
  }

  // Near the end of the axis the tile stops short, and so stays inside the nest.
  void move_on(const Lookahead& ahead) {
    const Axis& axis = ahead.axis;
    const auto later = [&](Value start, int64_t length) {
      const Value last = index(axis.extent - length);
      const Value next = b().apply(OpKind::AddI, {start, index(ahead.distance)});
      // The last block may be a short one.
      return b().apply(OpKind::MaxSI, {start, b().apply(OpKind::MinSI, {next, last})});
    };
    const auto tiled = std::ranges::find(tile_, axis.id, [](const auto& t) { return t.axis.id; });
    if (tiled == tile_.end()) return bind(axis.id, later(position_of(axis.id), 1));
    const auto loop = std::ranges::find(loops_, axis.id, [](const auto& l) { return l.axis.id; });
    tiled->start = later(tiled->start, loop->block);
    bind_tile();
  }

  // Emits all that varies along the rows, and gives the reductions their values.
  void reduce_in_loop(const Blocked& rows) {
    std::vector<int> folds;
    tile::Values totals;
    for (int i = 0; i < nest().body.size(); ++i) {
      if (std::ranges::count(axes_of(i), rows.axis.id) > 0) looped_.insert(i);
      if (nest().body[i].as<fusion::Reduce>() == nullptr) continue;
      folds.push_back(i);
      const graph::Scalar identity = graph::identity_of(op_of(i), total_type(i));
      totals.push_back(b().broadcast(emit_literal(b(), identity, total_type(i)), shape_));
    }
    const auto run = [&](const Expr& begin, const Expr& end, int64_t step) {
      if (begin == end) return;
      const auto trip = [&](tile::Builder& inner, const tile::Values& args) {
        tile::Values next = fold_rows(inner, rows.axis, args[0], step, folds);
        for (size_t k = 0; k < folds.size(); ++k) {
          const DType dtype = total_type(folds[k]);
          const Value terms = emit_cast(inner, next[k], nest().body[folds[k]].dtype, dtype);
          next[k] = emit_op(inner, op_of(folds[k]), dtype, {args[k + 1], terms});
        }
        return next;
      };
      totals = b().loop(index(begin), index(end), index(step), totals, trip);
    };
    const Expr whole = rows.axis.extent - sym::mod(rows.axis.extent, rows.rows_per_trip);
    run(0, whole, rows.rows_per_trip);
    run(whole, rows.axis.extent, 1);
    for (size_t k = 0; k < folds.size(); ++k) {
      define(folds[k],
             emit_cast(b(), totals[k], total_type(folds[k]), nest().body[folds[k]].dtype));
    }
  }

  // For each of the reductions, its terms in `count` rows from `first` on, folded in pairs.
  tile::Values fold_rows(tile::Builder& at, const Axis& rows, Value first, int64_t count,
                         const std::vector<int>& folds) {
    tile::Values terms;
    if (count == 1) {
      nested(at, [&] {
        bind(rows.id, first);
        prefetch();
        for (const int i : looped_) value(i);
        for (const int i : folds) terms.push_back(value(nest().body[i].operands[0]));
      });
      return terms;
    }
    terms = fold_rows(at, rows, first, count / 2, folds);
    const Value middle = at.apply(OpKind::AddI, {first, at.integer(index_type(), count / 2)});
    const tile::Values later = fold_rows(at, rows, middle, count - count / 2, folds);
    for (size_t k = 0; k < folds.size(); ++k) {
      terms[k] = emit_op(at, op_of(folds[k]), nest().body[folds[k]].dtype, {terms[k], later[k]});
    }
    return terms;
  }

  void combine_into(Value to, Value terms, Value mask, ScalarOp op, DType dtype) override {
    // In memory a bool is a byte, and its sum is a maximum.
    if (dtype == DType::Bool && op == ScalarOp::Add) op = ScalarOp::Max;
    const DType stored = dtype == DType::Bool ? DType::U8 : dtype;
    b().store(to, emit_op(b(), op, stored, {b().load(to, mask), terms}), mask);
  }

  void place_program() {
    Value rest = b().convert(OpKind::ExtSI, b().program_id(0), tile::Scalar::I64);
    std::vector<Value> starts(loops_.size(), index(0));
    std::vector<size_t> digits;  // Of the program's number, the lowest first.
    for (size_t i = loops_.size(); i-- > 0;) {
      if (loops_[i].programs() == 1) continue;
      digits.insert(loops_[i].changes_first ? digits.begin() : digits.end(), i);
    }
    for (const size_t i : digits) {
      Value position = rest;
      if (i != digits.back()) {
        const Value count = index(loops_[i].programs());
        position = b().apply(OpKind::RemUI, {rest, count});
        rest = b().apply(OpKind::DivUI, {rest, count});
      }
      starts[i] = b().apply(OpKind::MulI, {position, index(loops_[i].block)});
    }

    for (size_t i = 0; i < loops_.size(); ++i) {
      bind(loops_[i].axis.id, starts[i]);
      if (!loops_[i].in_tile()) continue;
      tile_.push_back({loops_[i].axis, starts[i]});
      shape_.push_back(length_of(loops_[i], starts[i]));
    }
    bind_tile();
  }

  tile::Dim length_of(const Blocked& loop, Value start) {
    const Expr& extent = loop.axis.extent;
    if (loop.axis.reduced) return extent.constant() ? extent.offset() : b().extent(index(extent));
    if (sym::mod(extent, loop.block) == 0) return loop.block;
    const Value left = b().apply(OpKind::SubI, {index(extent), start});
    return b().extent(b().apply(OpKind::MinSI, {left, index(loop.block)}));
  }

  Value fold(int i) override {
    const fusion::Statement& statement = nest().body[i];
    const auto* scan = statement.as<fusion::Scan>();
    const ScalarOp op = op_of(i);
    const DType dtype = total_type(i);
    Value x = emit_cast(b(), value(statement.operands[0]), statement.dtype, dtype);

    tile::Shape shape = b().type(x).shape;
    shape.resize(shape_.size(), 1);
    for (size_t k = 0; k < tile_.size(); ++k) {
      if (tile_[k].axis.reduced) shape[k] = shape_[k];
    }
    x = b().broadcast(x, shape);
    std::vector<int> folded;
    for (int k = static_cast<int>(tile_.size()); k-- > 0;) {
      if (!tile_[k].axis.reduced) continue;
      if (scan != nullptr) {
        x = b().scan({x}, k, combiner(op, dtype))[0];
      } else {
        x = b().reduce({x}, k, combiner(op, dtype))[0];
        folded.insert(folded.begin(), k);
      }
    }
    for (const int k : folded) x = b().type(x).is_tile() ? b().expand_dims(x, k) : x;
    return emit_cast(b(), x, dtype, statement.dtype);
  }

  // Eager's sums are pairwise and its scans are in double. A sum in single precision is as good
  // only while each lane of the accumulators takes few terms.
  DType total_type(int i) const {
    const DType dtype = nest().body[i].dtype;
    if (dtype != DType::F32 || (op_of(i) != ScalarOp::Add && op_of(i) != ScalarOp::Mul))
      return dtype;
    constexpr int64_t kFewTerms = 16;
    constexpr int64_t kLanes = 64;
    const int64_t few =
        !tile_.empty() && tile_.back().axis.reduced ? kFewTerms * kLanes : kFewTerms;
    const bool scans = nest().body[i].as<fusion::Scan>() != nullptr;
    return scans || nest().extent(true).range().hi > few ? DType::F64 : dtype;
  }

  std::vector<Blocked> loops_;
  std::vector<Lookahead> lookaheads_;
  std::set<int> looped_;  // The statements that a loop over rows has emitted.
};

}  // namespace

Kernel schedule_for_cpu(const graph::Graph& graph, const fusion::Nest& nest, int threads) {
  const CpuTiling tiling = choose_cpu_tiling(graph, nest, threads);
  Kernel kernel{.programs = 1};
  for (const Blocked& loop : tiling.loops) kernel.programs *= loop.programs();

  tile::Function& function = kernel.module.functions.emplace_back();
  function.name = "fused";
  tile::Builder builder(function);
  kernel.arguments = CpuEmitter(graph, nest, builder, tiling).run(tiling.serial);
  mark_restrict(kernel);
  if (tiling.streams) {
    tile::walk(function.body, [](tile::Op& op) {
      if (op.kind == OpKind::Store) op.attrs.set(tile::kStreams, int64_t{1});
    });
  }
  return kernel;
}

}  // namespace tilefuse::schedule
