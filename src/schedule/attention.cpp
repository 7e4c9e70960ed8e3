// A program takes a block of one head's queries, and all the keys that they see. Only that block's
// scores ever exist, in the thread's scratch memory.

#include "schedule/attention.h"

#include <algorithm>
#include <cmath>

#include "schedule/product_emitter.h"
#include "schedule/scalar_ops.h"

namespace tilefuse::schedule {
namespace {

using fusion::Attention;
using graph::ScalarOp;
using graph::View;
using sym::Expr;
using tile::OpKind;
using tile::Value;

enum AttentionAxis : uint8_t { kBatch, kHead, kQuery, kKey, kFeature };

/// The steps from a product of a query and a key, which is the first, to the softmax's operand.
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

/// Each block packs the keys and the values again, so blocks are tall. But their scores should stay
/// in the second-level cache, and under a causal mask half of a block's last square is wasted.
Expr queries_per_program(const Attention& attention, int threads) {
  constexpr int64_t kUnit = 12;
  constexpr int64_t kFewest = 4 * kUnit;
  constexpr int64_t kCachedScores = int64_t{48} << 10;
  const sym::Exprs& sizes = attention.query.layout.sizes;
  const int64_t cached = kCachedScores / std::max<int64_t>(attention.key.layout.sizes[2].hint(), 1);
  const int64_t shared = (sizes[0] * sizes[1] * sizes[2]).hint() / threads;
  const int64_t most =
      std::clamp(std::min(cached, shared), kFewest, (attention.is_causal ? 2 : 4) * kFewest);
  const Expr blocks = sym::max(sym::ceil_div(sizes[2], most), 1);
  return sym::max(sym::ceil_div(sizes[2], blocks * kUnit), 1) * kUnit;
}

class AttentionEmitter : public ProductEmitter {
 public:
  AttentionEmitter(const graph::Graph& graph, const fusion::Nest& nest, tile::Builder& builder,
                   const Attention& attention)
      : ProductEmitter(graph, nest, builder),
        attention_(attention),
        dtype_(attention.query.layout.dtype) {}

  std::vector<Argument> run(const Expr& block, const Processor& processor) {
    const auto& axes = nest().axes;
    const Expr& features = attention_.query.layout.sizes[3];
    Value number = program_number();
    const Part queries = take_part(axes[kQuery].extent, block, number);
    bind(kHead, take_digit(axes[kHead].extent, number));
    bind(kBatch, number);
    Part keys = whole(axes[kKey].extent);
    if (attention_.is_causal) {
      keys.length = b().apply(OpKind::MinSI, {keys.length, add(queries.start, queries.length)});
      keys.dim = b().extent(keys.length);
    }
    const Expr rows = sym::min(block, axes[kQuery].extent);
    const auto tactics = [&](const Expr& columns) {
      return Tactics{choose_units(rows, columns, dtype_, processor), rows.hint(), columns.hint()};
    };

    Matrix query = matrix(attention_.query);
    query.data = b().add_ptr(query.data, times(queries.start, query.line_stride));
    open_tile(queries, axes[kKey], keys);
    define(0, multiply(query, matrix(attention_.key), index(features), dtype_, shape_,
                       tactics(axes[kKey].extent)));
    const Value scores = value(static_cast<int>(nest().body.size()) - 1);

    // A query that sees no key at all gives zeros, as it does in the library.
    const Value top = replace(fold_keys(ScalarOp::Max, scores), -HUGE_VAL, 0);
    const Value weights = compute(ScalarOp::Exp, {compute(ScalarOp::Sub, {scores, top})});
    const Value total = replace(fold_keys(ScalarOp::Add, weights), 0, 1);

    const fusion::Axis feature{kFeature, features};
    open_tile(queries, feature, whole(features));
    Matrix values = matrix(attention_.value);
    std::swap(values.line_stride, values.depth_stride);
    const Value sums = multiply({weights, keys.length, index(1)}, values, keys.length, dtype_,
                                shape_, tactics(features));
    sym::Exprs at{axes[kBatch].index(), axes[kHead].index(), axes[kQuery].index()};
    write(attention_.log_sums, at, compute(ScalarOp::Add, {top, compute(ScalarOp::Log, {total})}));
    at.push_back(feature.index());
    write(attention_.result, at, compute(ScalarOp::Div, {sums, total}));
    b().finish();
    return arguments();
  }

 private:
  void open_tile(const Part& queries, const fusion::Axis& inner, const Part& part) {
    tile_ = {{nest().axes[kQuery], queries.start}, {inner, part.start}};
    shape_ = {queries.dim, part.dim};
    bind_tile();
  }

  /// The program's head of the query, the key or the value.
  Matrix matrix(const View& view) {
    const fusion::Axis& heads = nest().axes[kHead];
    const Expr head =
        sym::floor_div(heads.index(), sym::floor_div(heads.extent, view.layout.sizes[1]));
    const Expr offset = view.layout.offset_of({nest().axes[kBatch].index(), head, 0, 0});
    return {pointer(view.tensor, dtype_, offset), index(view.layout.strides[2]), index(1)};
  }

  Value compute(ScalarOp op, const tile::Values& operands) {
    return emit_op(b(), op, dtype_, operands);
  }

  Value fold_keys(ScalarOp op, Value x) {
    return b().expand_dims(b().reduce({x}, 1, combiner(op, dtype_))[0], 1);
  }

  Value replace(Value x, double from, double to) {
    const tile::Scalar type = tile::scalar_of(dtype_);
    const Value matches = b().compare(tile::FloatPredicate::Oeq, x, b().real(type, from));
    return b().select(matches, b().real(type, to), x);
  }

  void write(const View& view, const sym::Exprs& at, Value x) {
    // PyTorch 2.11 plans float32 for the logarithms of the sums, whatever the operands are.
    const DType stored = view.layout.dtype;
    const Value converted = emit_cast(b(), x, dtype_, stored);
    b().store(pointer(view.tensor, stored, view.layout.offset_of(at)), converted);
  }

  const Attention& attention_;
  DType dtype_;
};

}  // namespace

Kernel schedule_attention(const graph::Graph& graph, const Attention& attention,
                          const Processor& processor) {
  const sym::Exprs& sizes = attention.query.layout.sizes;
  const Expr block = queries_per_program(attention, processor.threads);
  const fusion::Nest nest = scores_nest(attention);
  Kernel kernel{.programs = sizes[0] * sizes[1] * sym::ceil_div(sizes[2], block)};
  tile::Function& function = kernel.module.functions.emplace_back();
  function.name = "attention";
  tile::Builder builder(function);
  kernel.arguments = AttentionEmitter(graph, nest, builder, attention).run(block, processor);
  mark_restrict(kernel);
  return kernel;
}

}  // namespace tilefuse::schedule
