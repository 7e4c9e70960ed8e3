// On a CPU a program takes whole reduced axes and a block of the inner parallel ones. Its tile has
// exactly those extents, so nothing is masked, and its last axis is the one that is vectorized.

#include <algorithm>
#include <span>

#include "schedule/access_pattern.h"
#include "schedule/collisions.h"
#include "schedule/cpu_emitter.h"
#include "schedule/scalar_ops.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {
namespace {

using fusion::Axis;
using graph::ScalarOp;
using sym::Expr;
using tile::OpKind;
using tile::Value;

// A tile's values should stay in the first-level cache from one pass to the next.
constexpr int64_t kTileElements = 2048;
constexpr int64_t kColumns = 256;
constexpr int64_t kTransposeBlock = 32;
constexpr int64_t kVectorMultiple = 16;

/// An axis, and how much of it one program takes. A reduced axis is taken whole.
struct Blocked {
  Axis axis;
  int64_t block = 1;

  bool in_tile() const { return axis.reduced || block > 1; }
  Expr programs() const { return axis.reduced ? 1 : sym::ceil_div(axis.extent, block); }
};

// At most `most`, and even, so that the last block is not a sliver.
int64_t block_for(const Expr& extent, int64_t most, int64_t multiple) {
  const auto round_up = [](int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; };
  if (!extent.constant()) return most;
  const int64_t length = extent.offset();
  const int64_t blocks = (length + most - 1) / most;
  return std::min(length, round_up((length + blocks - 1) / blocks, multiple));
}

// The axes from outermost to innermost.
std::vector<Blocked> choose_blocks(const fusion::Nest& nest) {
  std::vector<Blocked> loops;
  loops.reserve(nest.axes.size());
  for (const Axis& axis : nest.axes) loops.push_back({axis});
  const auto columns = inner_parallel_axis(nest);
  if (!columns) return loops;

  if (reduces_across_columns(nest)) {
    loops[*columns].block = block_for(nest.axes[*columns].extent, kColumns, kVectorMultiple);
    std::rotate(loops.begin() + static_cast<ptrdiff_t>(*columns),
                loops.begin() + static_cast<ptrdiff_t>(*columns) + 1, loops.end());
    return loops;
  }
  if (const auto other = transposed_axis(nest)) {
    for (const size_t i : {*other, *columns}) {
      loops[i].block = block_for(nest.axes[i].extent, kTransposeBlock, kVectorMultiple);
    }
    return loops;
  }
  int64_t room = kTileElements / std::max<int64_t>(nest.extent(true).hint(), 1);
  for (size_t i = *columns + 1; i-- > 0 && room > 1 && *columns - i < 3;) {
    const Expr& extent = nest.axes[i].extent;
    loops[i].block = block_for(extent, room, i + 1 == loops.size() ? kVectorMultiple : 1);
    room /= std::clamp<int64_t>(extent.hint(), 1, room);
  }
  return loops;
}

// The other axes of a scatter, when each program loops over those in `serial`. Only neighbours in
// memory are worth a tile.
std::vector<Blocked> blocks_beside(const fusion::Nest& nest, const std::vector<Axis>& serial) {
  const auto store = std::ranges::find_if(nest.body.rbegin(), nest.body.rend(), [](const auto& s) {
    return s.template as<fusion::Store>() != nullptr;
  });
  const sym::LinearForm written = sym::linear_form(*offset_of(*store));
  std::vector<Blocked> loops;
  for (const Axis& axis : nest.axes) {
    if (std::ranges::count(serial, axis.id, &Axis::id) > 0) continue;
    const bool inner = written.stride_of(axis.index()) == 1;
    loops.push_back({axis, inner ? block_for(axis.extent, kColumns, kVectorMultiple) : 1});
  }
  return loops;
}

class CpuEmitter : public TileEmitter {
 public:
  CpuEmitter(const graph::Graph& graph, const fusion::Nest& nest, tile::Builder& builder,
             std::vector<Blocked> loops)
      : TileEmitter(graph, nest, builder), loops_(std::move(loops)) {}

  std::vector<Argument> run(std::span<const Axis> serial) {
    place_program();
    emit_body(serial);
    b().finish();
    return arguments();
  }

 private:
  // Writes that may collide are made in order by one program, so a sum is always the same.
  void emit_body(std::span<const Axis> serial) {
    if (serial.empty()) {
      for (int i = 0; i < nest().body.size(); ++i) value(i);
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

  void combine_into(Value to, Value terms, Value mask, ScalarOp op, DType dtype) override {
    // In memory a bool is a byte, and its sum is a maximum.
    if (dtype == DType::Bool && op == ScalarOp::Add) op = ScalarOp::Max;
    const DType stored = dtype == DType::Bool ? DType::U8 : dtype;
    b().store(to, emit_op(b(), op, stored, {b().load(to, mask), terms}), mask);
  }

  void place_program() {
    Value rest = b().convert(OpKind::ExtSI, b().program_id(0), tile::Scalar::I64);
    std::vector<Value> starts(loops_.size(), index(0));
    const auto outermost =
        std::ranges::find_if(loops_, [](const Blocked& loop) { return loop.programs() != 1; });
    for (size_t i = loops_.size(); i-- > 0;) {
      if (loops_[i].programs() == 1) continue;
      Value position = rest;
      if (&loops_[i] != &*outermost) {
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
    const ScalarOp op = scan != nullptr ? scan->op : statement.as<fusion::Reduce>()->op;
    const DType dtype =
        needs_double(op, statement.dtype, scan != nullptr) ? DType::F64 : statement.dtype;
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
  bool needs_double(ScalarOp op, DType dtype, bool scans) const {
    if (dtype != DType::F32 || (op != ScalarOp::Add && op != ScalarOp::Mul)) return false;
    constexpr int64_t kFewTerms = 16;
    constexpr int64_t kLanes = 64;
    const int64_t few = tile_.back().axis.reduced ? kFewTerms * kLanes : kFewTerms;
    return scans || nest().extent(true).range().hi > few;
  }

  std::vector<Blocked> loops_;
};

}  // namespace

fusion::Limits cpu_limits(int threads) {
  // Several programs a thread even out the threads' shares.
  return {
      .programs = int64_t{4} * threads, .program_work = 16 * kTileElements, .columns = kColumns};
}

Kernel schedule_for_cpu(const graph::Graph& graph, const fusion::Nest& nest) {
  const std::vector<Axis> serial = colliding_axes(nest);
  const std::vector<Blocked> loops =
      serial.empty() ? choose_blocks(nest) : blocks_beside(nest, serial);
  Kernel kernel{.programs = 1};
  for (const Blocked& loop : loops) kernel.programs *= loop.programs();

  tile::Function& function = kernel.module.functions.emplace_back();
  function.name = "fused";
  tile::Builder builder(function);
  kernel.arguments = CpuEmitter(graph, nest, builder, loops).run(serial);
  mark_restrict(kernel);
  return kernel;
}

}  // namespace tilefuse::schedule
