// A program takes a block of one head's queries and walks the keys block by block. It keeps each
// query's largest score so far, and rescales its sums when that grows, so no scores reach memory.

#include "schedule/gpu_attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "schedule/emitter.h"
#include "schedule/scalar_ops.h"

namespace tilefuse::schedule {
namespace {

using fusion::Attention;
using graph::ScalarOp;
using graph::View;
using sym::Expr;
using tile::OpKind;
using tile::Value;
using tile::Values;

// An index that runs down a tile and the same one running across it have different ids.
enum Index : uint8_t { kBatch, kHead, kQuery, kKeyAcross, kKeyDown, kFeatureAcross, kFeatureDown };

constexpr int64_t kLeastDotSide = 16;
constexpr int64_t kMostHeadBytes = 512;

struct Blocks {
  int64_t queries;
  int64_t keys;
  int64_t features;
};

Blocks choose_blocks(const Attention& attention) {
  constexpr int64_t kProgramsToFillAGpu = 128;
  const graph::Layout& query = attention.query.layout;
  const auto features =
      std::max<int64_t>(std::bit_ceil<uint64_t>(*query.sizes[3].constant()), kLeastDotSide);
  // Tensor cores do not multiply float32 exactly, and the other units need far more registers.
  const int64_t side = query.dtype == DType::F32 || features > 128 ? 32 : 64;
  int64_t queries = side;
  const auto programs = [&] {
    return (query.sizes[0] * query.sizes[1] * sym::ceil_div(query.sizes[2], queries)).hint();
  };
  while (queries > kLeastDotSide && programs() < kProgramsToFillAGpu) queries /= 2;
  return {queries, side, features};
}

class GpuAttentionEmitter : public Emitter {
 public:
  GpuAttentionEmitter(const graph::Graph& graph, const fusion::Nest& nothing,
                      tile::Builder& builder, const Attention& attention, Blocks blocks, bool wide)
      : Emitter(graph, nothing, builder, wide ? tile::Scalar::I64 : tile::Scalar::I32),
        attention_(attention),
        blocks_(blocks),
        sizes_(attention.query.layout.sizes),
        keys_(attention.key.layout.sizes[2]),
        dtype_(attention.query.layout.dtype) {}

  std::vector<Argument> run() {
    Value number = widen(b().program_id(0));
    const Value block = take_digit(number, sym::ceil_div(sizes_[2], blocks_.queries));
    bind(kHead, take_digit(number, sizes_[1]));
    bind(kBatch, number);
    const Value first = b().apply(OpKind::MulI, {block, index(blocks_.queries)});
    bind_lanes(kQuery, blocks_.queries, 0, first);
    bind_lanes(kFeatureAcross, blocks_.features, 1, index(0));
    bind_lanes(kFeatureDown, blocks_.features, 0, index(0));

    const Value inside = both(below(kQuery, sizes_[2]), has_feature(kFeatureAcross));
    query_ = read(attention_.query, kQuery, kFeatureAcross, inside);
    scale_ = scale();
    Value end = index(keys_);
    if (attention_.is_causal) {
      end =
          b().apply(OpKind::MinSI, {end, b().apply(OpKind::AddI, {first, index(blocks_.queries)})});
    }
    const Values initial{filled(-HUGE_VAL, 1), filled(0, 1), filled(0, blocks_.features)};
    const Values ends = b().loop(index(0), end, index(blocks_.keys), initial,
                                 [&](tile::Builder& inner, const Values& carried) {
                                   Values next;
                                   nested(inner, [&] { next = advance(carried); });
                                   return next;
                                 });

    // A query that sees no key at all gives zeros.
    const Value total = replace(ends[1], 0, 1);
    const Value result =
        emit_cast(b(), compute(ScalarOp::Div, {ends[2], total}), DType::F32, dtype_);
    b().store(address_in(attention_.result, kQuery, kFeatureAcross), result, inside);
    if (const View& sums = attention_.log_sums;
        sums.layout.rank() >= 3 && sums.layout.sizes[2] == sizes_[2]) {
      const Value logs =
          compute(ScalarOp::Add, {replace(ends[0], -HUGE_VAL, 0), compute(ScalarOp::Log, {total})});
      b().store(address_in(sums, kQuery, {}), emit_cast(b(), logs, DType::F32, sums.layout.dtype),
                below(kQuery, sizes_[2]));
    }
    b().finish();
    return arguments();
  }

 private:
  Value in_bounds(const std::vector<int>& /*axes*/) override { TF_FAIL("it has no statements"); }
  Value fold(int /*statement*/) override { TF_FAIL("it has no statements"); }

  /// Takes the first key of a block, the largest scores, the sums of weights and of values.
  Values advance(const Values& carried) {
    bind_lanes(kKeyAcross, blocks_.keys, 1, carried[0]);
    bind_lanes(kKeyDown, blocks_.keys, 0, carried[0]);
    Value is_seen = below(kKeyAcross, keys_);
    const Value keys =
        read(attention_.key, kKeyAcross, kFeatureDown, both(is_seen, has_feature(kFeatureDown)));
    Value scores = compute(ScalarOp::Mul, {dot(query_, keys, filled(0, blocks_.keys)), scale_});
    if (const auto& mask = attention_.mask) {
      const Value bias = read(*mask, kQuery, kKeyAcross, both(below(kQuery, sizes_[2]), is_seen));
      scores = compute(ScalarOp::Add, {scores, emit_cast(b(), bias, dtype_, DType::F32)});
    }
    if (attention_.is_causal) {
      is_seen = both(
          is_seen, b().compare(tile::IntPredicate::Sle, index(at(kKeyAcross)), index(at(kQuery))));
    }
    scores = b().select(is_seen, scores, real(-HUGE_VAL));

    const Value top = compute(ScalarOp::Max, {carried[1], fold_keys(ScalarOp::Max, scores)});
    const Value shift = replace(top, -HUGE_VAL, 0);
    const auto weight = [&](Value x) {
      return compute(ScalarOp::Exp, {compute(ScalarOp::Sub, {x, shift})});
    };
    const Value weights = weight(scores);
    const Value kept = weight(carried[1]);
    const Value values = read(attention_.value, kKeyDown, kFeatureAcross,
                              both(below(kKeyDown, keys_), has_feature(kFeatureAcross)));
    return {top,
            compute(ScalarOp::Add, {compute(ScalarOp::Mul, {carried[2], kept}),
                                    fold_keys(ScalarOp::Add, weights)}),
            dot(emit_cast(b(), weights, DType::F32, dtype_), values,
                compute(ScalarOp::Mul, {carried[3], kept}))};
  }

  /// A tile's lanes run past the end of the tensor, so an index is given no useful bound.
  static Expr at(Index id) { return Expr::index(id, int64_t{1} << 62); }

  Value widen(Value x) {
    return index_type() == tile::Scalar::I32 ? x : b().convert(OpKind::ExtSI, x, index_type());
  }

  Value take_digit(Value& number, const Expr& base) {
    const Value digit = b().apply(OpKind::RemSI, {number, index(base)});
    number = b().apply(OpKind::DivSI, {number, index(base)});
    return digit;
  }

  void bind_lanes(Index id, int64_t count, int axis, Value start) {
    const Value lanes = b().expand_dims(widen(b().make_range(count)), 1 - axis);
    bind(id, b().apply(OpKind::AddI, {start, lanes}));
  }

  Value below(Index id, const Expr& end) {
    return b().compare(tile::IntPredicate::Slt, index(at(id)), index(end));
  }
  Value has_feature(Index id) {
    return sizes_[3] == blocks_.features ? Value() : below(id, sizes_[3]);
  }

  Value address_in(const View& view, Index third, std::optional<Index> fourth) {
    const graph::Layout& layout = view.layout;
    // Neighbouring heads of the query may share one of the key.
    const Expr head = sym::floor_div(at(kHead), sym::floor_div(sizes_[1], layout.sizes[1]));
    sym::Exprs place{at(kBatch), head, at(third), fourth ? at(*fourth) : 0};
    place.resize(layout.rank());
    return pointer(view.tensor, layout.dtype, layout.offset_of(place));
  }

  Value read(const View& view, Index third, Index fourth, Value inside) {
    return b().load(address_in(view, third, fourth), inside, emit_literal(b(), {0}, dtype_));
  }

  Value scale() {
    const double given = attention_.scale ? sym::real_value(*attention_.scale->value.constant())
                                          : 1 / std::sqrt(*sizes_[3].constant());
    return emit_literal(b(), {sym::real(given), graph::Scalar::Type::Real}, DType::F32);
  }

  Value real(double x) { return b().real(tile::Scalar::F32, x); }
  Value filled(double x, int64_t columns) {
    return b().broadcast(real(x), {blocks_.queries, columns});
  }
  Value compute(ScalarOp op, const Values& operands) {
    return emit_op(b(), op, DType::F32, operands);
  }
  Value dot(Value left, Value right, Value sums) {
    return b().create(OpKind::Dot, {left, right, sums}, b().type(sums));
  }
  Value fold_keys(ScalarOp op, Value x) {
    return b().expand_dims(b().reduce({x}, 1, combiner(op, DType::F32))[0], 1);
  }
  Value replace(Value x, double from, double to) {
    return b().select(b().compare(tile::FloatPredicate::Oeq, x, real(from)), real(to), x);
  }

  const Attention& attention_;
  Blocks blocks_;
  sym::Exprs sizes_;  ///< Of the query.
  Expr keys_;
  DType dtype_;
  Value query_;
  Value scale_;
};

// As in gpu.cpp, twice the largest offset, which leaves room for a last block.
Expr reach_of(const Attention& attention) {
  Expr largest = attention.mask ? attention.mask->layout.span() : 0;
  for (const View* view : {&attention.query, &attention.key, &attention.value, &attention.result}) {
    largest = sym::max(largest, view->layout.span());
  }
  return largest * 2;
}

}  // namespace

bool fits_gpu_kernel(const Attention& attention) {
  const graph::Layout& query = attention.query.layout;
  const auto features = query.sizes[3].constant();
  const std::optional<graph::Scalar>& scale = attention.scale;
  return features && *features * size_of(query.dtype) <= kMostHeadBytes &&
         (query.dtype == DType::F16 || query.dtype == DType::BF16 || query.dtype == DType::F32) &&
         (!scale || (scale->type == graph::Scalar::Type::Real && scale->value.constant()));
}

Kernel schedule_gpu_attention(const graph::Graph& graph, const Attention& attention, bool wide) {
  const sym::Exprs& sizes = attention.query.layout.sizes;
  const Blocks blocks = choose_blocks(attention);
  Kernel kernel{.programs = sizes[0] * sizes[1] * sym::ceil_div(sizes[2], blocks.queries),
                .num_warps = 4,
                .reach = reach_of(attention)};
  tile::Function& function = kernel.module.functions.emplace_back();
  function.name = "attention";
  tile::Builder builder(function);
  const fusion::Nest nothing;
  kernel.arguments = GpuAttentionEmitter(graph, nothing, builder, attention, blocks, wide).run();
  if (attention.query.layout.dtype != DType::F32) {
    // The next block is then on its way while this one is multiplied.
    tile::walk(function.body, [](tile::Op& op) {
      if (op.kind == OpKind::For) op.attrs.set("tt.num_stages", tile::Verbatim{"2 : i32"});
    });
  }
  return kernel;
}

}  // namespace tilefuse::schedule
