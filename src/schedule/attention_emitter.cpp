#include "schedule/attention_emitter.h"

#include <algorithm>
#include <cmath>

#include "schedule/scalar_ops.h"

namespace tilefuse::schedule {
namespace {

using fusion::Attention;
using graph::ScalarOp;
using graph::View;
using sym::Expr;
using tile::OpKind;
using tile::Value;
using enum AttentionEmitter::AxisId;

constexpr int64_t kFewQueries = 4 * AttentionEmitter::kQueryUnit;

}  // namespace

fusion::Nest scores_nest(const Attention& attention) {
  const graph::Layout& query = attention.query.layout;
  fusion::Nest nest;
  nest.axes = {{kBatch, query.sizes[0]},
               {kHead, query.sizes[1]},
               {kQuery, query.sizes[2]},
               {kKey, attention.key.layout.sizes[2]}};
  sym::Exprs index;
  for (const fusion::Axis& axis : nest.axes) index.push_back(axis.index());
  const auto add = [&](auto op, DType dtype, std::vector<int> operands = {}) {
    nest.body.push_back({op, dtype, std::move(operands)});
    return static_cast<int>(nest.body.size()) - 1;
  };
  const auto apply = [&](ScalarOp op, DType dtype, std::vector<int> operands) {
    return add(fusion::Apply{op, 1}, dtype, std::move(operands));
  };

  int score = add(fusion::Evaluate{}, query.dtype);
  int scale =
      add(fusion::Evaluate{attention.scale.value_or(graph::Scalar{query.sizes[3]})}, DType::F64);
  if (!attention.scale) {
    const int one = add(fusion::Evaluate{{1}}, DType::F64);
    scale = apply(ScalarOp::Div, DType::F64, {one, apply(ScalarOp::Sqrt, DType::F64, {scale})});
  }
  score = apply(ScalarOp::Mul, query.dtype, {score, apply(ScalarOp::Cast, query.dtype, {scale})});
  if (attention.is_causal) {
    const int hidden =
        add(fusion::Evaluate{{sym::real(-HUGE_VAL), graph::Scalar::Type::Real}}, query.dtype);
    score = add(fusion::Choose{sym::less_equal(index[kKey], index[kQuery])}, query.dtype,
                {score, hidden});
  }
  if (const auto& mask = attention.mask) {
    const int bias = add(fusion::Load{mask->tensor, mask->layout.offset_of(index), 1}, query.dtype);
    apply(ScalarOp::Add, query.dtype, {score, bias});
  }
  return nest;
}

AttentionEmitter::AttentionEmitter(const graph::Graph& graph, const fusion::Nest& nest,
                                   tile::Builder& builder, const Attention& attention,
                                   const Processor& processor)
    : ProductEmitter(graph, nest, builder),
      attention_(attention),
      processor_(processor),
      dtype_(attention.query.layout.dtype) {
  if (const Value agree = truth(attention.sizes_agree)) {
    b().create_effect(OpKind::Assert, {agree},
                      {{"message", std::string("attention's keys, values and mask differ in "
                                               "length, or its heads do not divide into groups")},
                       {"error", static_cast<int64_t>(ErrorKind::Runtime)}});
  }
}

Expr AttentionEmitter::block_count(const Cut& cut) const {
  return sym::max(sym::ceil_div(nest().axes[cut.axis].extent, cut.most), 1);
}

AttentionEmitter::Stretch AttentionEmitter::take_block(const Cut& cut, Value& digits) {
  const fusion::Axis& axis = nest().axes[cut.axis];
  const Expr count = block_count(cut);
  const Expr units = sym::ceil_div(axis.extent, cut.unit);
  const Expr longest = sym::min(sym::ceil_div(units, count) * cut.unit, axis.extent);
  if (count == 1) return all_of(cut.axis);
  if (sym::mod(axis.extent, count * cut.unit) == 0) {
    return {axis, take_part(axis.extent, longest, digits), longest};
  }
  const auto start_of = [&](Value block) {
    return times(b().apply(OpKind::DivUI, {times(block, index(units)), index(count)}),
                 index(cut.unit));
  };
  const Value block = take_digit(count, digits);
  const Value start = start_of(block);
  const Value end = b().apply(OpKind::MinSI, {start_of(add(block, index(1))), index(axis.extent)});
  const Value length = b().apply(OpKind::SubI, {end, start});
  return {axis, {start, length, b().extent(length)}, longest};
}

AttentionEmitter::Stretch AttentionEmitter::all_of(AxisId id) {
  const fusion::Axis& axis = nest().axes[id];
  return {axis, whole(axis.extent), axis.extent};
}

AttentionEmitter::Stretch AttentionEmitter::seen_by(const Stretch& queries, Stretch keys) {
  if (!attention_.is_causal) return keys;
  const Value seen = b().apply(OpKind::SubI, {end_of(queries), keys.part.start});
  const Value wanted = b().apply(OpKind::MaxSI, {seen, index(kKeyUnit)});
  keys.part.length = b().apply(OpKind::MinSI, {keys.part.length, wanted});
  keys.part.dim = b().extent(keys.part.length);
  return keys;
}

AttentionEmitter::Stretch AttentionEmitter::features() {
  const Expr& count = attention_.query.layout.sizes[3];
  return {{kFeature, count}, whole(count), count};
}

void AttentionEmitter::open_tile(const Stretch& rows, const Stretch& columns) {
  tile_ = {{rows.axis, rows.part.start}, {columns.axis, columns.part.start}};
  shape_ = {rows.part.dim, columns.part.dim};
  bind_tile();
}

Value AttentionEmitter::product(const Matrix& left, const Matrix& right, const Stretch& rows,
                                const Stretch& depth, const Stretch& columns, int64_t longest_sum) {
  open_tile(rows, columns);
  Tactics tactics{choose_units(rows.most, columns.most, dtype_, processor_), rows.most.hint(),
                  columns.most.hint()};
  tactics.longest_sum = longest_sum;
  return multiply(left, right, depth.part.length, dtype_, shape_, tactics);
}

Value AttentionEmitter::scores(const Stretch& queries, const Stretch& keys) {
  open_tile(queries, keys);
  // The register block decides where a sum is cut, so it must not depend on the blocks.
  const Units units = choose_units(sym::min(queries.axis.extent, kFewQueries), keys.axis.extent,
                                   dtype_, processor_);
  define(0, multiply(matrix(attention_.query, queries), matrix(attention_.key, keys),
                     features().part.length, dtype_, shape_,
                     {units, queries.most.hint(), keys.most.hint()}));
  return value(static_cast<int>(nest().body.size()) - 1);
}

Value AttentionEmitter::scale() {
  const auto scaling = std::ranges::find_if(nest().body, [](const fusion::Statement& statement) {
    return statement.operands.size() == 2 && statement.operands[0] == 0;
  });
  return value(scaling->operands[1]);
}

Expr AttentionEmitter::start_of_head(const View& view) const {
  const fusion::Axis& heads = nest().axes[kHead];
  sym::Exprs at(view.layout.rank(), 0);
  at[0] = nest().axes[kBatch].index();
  at[1] = sym::floor_div(heads.index(), sym::floor_div(heads.extent, view.layout.sizes[1]));
  return view.layout.offset_of(at);
}

AttentionEmitter::Matrix AttentionEmitter::matrix(const View& view, const Stretch& rows) {
  const Value stride = index(view.layout.strides[2]);
  const Value head = pointer(view.tensor, dtype_, start_of_head(view));
  return {b().add_ptr(head, times(rows.part.start, stride)), stride, index(1)};
}

AttentionEmitter::Matrix AttentionEmitter::transposed(Matrix matrix) {
  std::swap(matrix.line_stride, matrix.depth_stride);
  return matrix;
}

Value AttentionEmitter::pointers(const View& view) {
  Expr offset = start_of_head(view);
  for (int axis = 2; axis < view.layout.rank(); ++axis) {
    offset += view.layout.strides[axis] * tile_[axis - 2].axis.index();
  }
  return pointer(view.tensor, view.layout.dtype, offset);
}

// PyTorch 2.11 plans float32 for the logarithms of the sums, whatever the operands are.
Value AttentionEmitter::read(const View& view) {
  return emit_cast(b(), b().load(pointers(view)), view.layout.dtype, dtype_);
}

void AttentionEmitter::write(const View& view, Value x) {
  b().store(pointers(view), emit_cast(b(), x, dtype_, view.layout.dtype));
}

Value AttentionEmitter::compute(ScalarOp op, const tile::Values& operands) {
  return emit_op(b(), op, dtype_, operands);
}

Value AttentionEmitter::fold_rows(ScalarOp op, Value x) {
  return b().expand_dims(b().reduce({b().broadcast(x, shape_)}, 1, combiner(op, dtype_))[0], 1);
}

Value AttentionEmitter::exact_dots(Value x, Value y) {
  const auto wide = [&](Value narrow) { return emit_cast(b(), narrow, dtype_, DType::F64); };
  const Value terms =
      b().broadcast(emit_op(b(), ScalarOp::Mul, DType::F64, {wide(x), wide(y)}), shape_);
  const Value sums = b().reduce({terms}, 1, combiner(ScalarOp::Add, DType::F64))[0];
  return emit_cast(b(), b().expand_dims(sums, 1), DType::F64, dtype_);
}

Value AttentionEmitter::number(double x) { return b().real(tile::scalar_of(dtype_), x); }

}  // namespace tilefuse::schedule
