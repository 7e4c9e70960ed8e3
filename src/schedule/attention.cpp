// A program takes a block of one head's queries, and all the keys that they see. Only that block's
// scores ever exist, in the thread's scratch memory.

#include "schedule/attention.h"

#include <algorithm>
#include <cmath>

#include "schedule/attention_emitter.h"

namespace tilefuse::schedule {
namespace {

using graph::ScalarOp;
using tile::Value;

class ForwardEmitter : public AttentionEmitter {
 public:
  using AttentionEmitter::AttentionEmitter;

  void run(Kernel& kernel) {
    const auto& axes = nest().axes;
    Value digits = program_number();
    const Cut cut{kQuery, most_queries(), kQueryUnit};
    const Stretch queries = take_block(cut, digits);
    bind(kHead, take_digit(axes[kHead].extent, digits));
    bind(kBatch, digits);
    const Stretch keys = seen_by(queries, all_of(kKey));
    const Value raw = scores(queries, keys);

    // A query that sees no key at all gives zeros, as it does in the library.
    const Value top = replace(fold_rows(ScalarOp::Max, raw), -HUGE_VAL, 0);
    const Value weights = compute(ScalarOp::Exp, {compute(ScalarOp::Sub, {raw, top})});
    const Value total = replace(fold_rows(ScalarOp::Add, weights), 0, 1);

    const Value sums =
        product({weights, keys.part.length, index(1)}, transposed(matrix(attention().value, keys)),
                queries, keys, features());
    write(attention().log_sums, compute(ScalarOp::Add, {top, compute(ScalarOp::Log, {total})}));
    write(attention().result, compute(ScalarOp::Div, {sums, total}));
    kernel.programs = axes[kBatch].extent * axes[kHead].extent * block_count(cut);
    kernel.arguments = arguments();
  }

 private:
  /// Each block packs the keys and the values again, so blocks are tall. But their scores should
  /// stay in the second-level cache, and under a causal mask half of a block's last square is
  /// wasted.
  int64_t most_queries() const {
    constexpr int64_t kFewest = 4 * kQueryUnit;
    constexpr int64_t kCachedScores = int64_t{48} << 10;
    const sym::Exprs& sizes = attention().query.layout.sizes;
    const int64_t cached = kCachedScores / std::max<int64_t>(nest().axes[kKey].extent.hint(), 1);
    const int64_t shared = (sizes[0] * sizes[1] * sizes[2]).hint() / threads();
    return std::clamp(std::min(cached, shared), kFewest, (attention().is_causal ? 2 : 4) * kFewest);
  }

  Value replace(Value x, double from, double to) {
    return b().select(b().compare(tile::FloatPredicate::Oeq, x, number(from)), number(to), x);
  }
};

}  // namespace

Kernel schedule_attention(const graph::Graph& graph, const fusion::Attention& attention,
                          const Processor& processor) {
  return attention_kernel<ForwardEmitter>("attention", graph, attention, processor);
}

}  // namespace tilefuse::schedule
