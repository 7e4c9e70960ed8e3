// A program takes one head of the key and the value, so no other adds to their gradients. It goes
// through the blocks of that head's scores, and computes their weights again.

#include "schedule/attention.h"
#include "schedule/attention_emitter.h"

namespace tilefuse::schedule {
namespace {

using fusion::AttentionGradients;
using graph::ScalarOp;
using tile::Value;

class BackwardEmitter : public AttentionEmitter {
 public:
  using AttentionEmitter::AttentionEmitter;

  void run(Kernel& kernel, const AttentionGradients& gradients) {
    const sym::Expr& shared_heads = attention().key.layout.sizes[1];
    const sym::Expr group = sym::floor_div(nest().axes[kHead].extent, shared_heads);
    Value digits = program_number();
    const Value first_head = times(take_digit(shared_heads, digits), index(group));
    bind(kBatch, digits);

    nested(b(), [&] {
      bind(kHead, first_head);
      open_tile(all_of(kKey), features());
      write(gradients.key, number(0));
      write(gradients.value, number(0));
    });
    repeat(group * block_count(kQueries), [&](Value rest) {
      const Stretch queries = take_block(kQueries, rest);
      bind(kHead, add(first_head, rest));
      add_queries(queries, gradients);
    });
    kernel.programs = nest().axes[kBatch].extent * shared_heads;
    kernel.arguments = arguments();
  }

 private:
  // Two or three tiles of this size stay in the second-level cache.
  static constexpr Cut kQueries{kQuery, 12 * kQueryUnit, kQueryUnit};
  static constexpr Cut kKeys{kKey, 12 * kKeyUnit, kKeyUnit};
  // The library's blocks of queries are short, and so are its sums over them.
  static constexpr int64_t kQueriesPerSum = 48;

  /// What a block of queries brings to each block of keys.
  struct Rows {
    Stretch queries;
    Matrix of_result;
    Value mean;  ///< Of the weights' gradients, by those weights. It nearly cancels the largest's.
    Value log_sums;
  };

  void repeat(const sym::Expr& count, const std::function<void(Value)>& body) {
    b().loop(index(0), index(count), index(1), {},
             [&](tile::Builder& inner, const tile::Values& counter) {
               nested(inner, [&] { body(counter[0]); });
               return tile::Values{};
             });
  }

  void add_queries(const Stretch& queries, const AttentionGradients& gradients) {
    Rows rows{queries};
    nested(b(), [&] {
      open_tile(queries, features());
      // As a tile, since a product cannot read every layout: a sum's gradient has no strides.
      const Value given = b().broadcast(read(gradients.result), shape_);
      rows.of_result = {given, features().part.length, index(1)};
      // The saved result and sums may be over more keys than these, as in ring attention.
      rows.mean = exact_dots(given, read(attention().result));
      rows.log_sums = read(attention().log_sums);
      write(gradients.query, number(0));
    });
    repeat(block_count(kKeys), [&](Value block) {
      const Stretch keys = take_block(kKeys, block);
      if (!attention().is_causal) return add_block(rows, keys, gradients);
      const auto visit = [&](tile::Builder& inner, const tile::Values&) {
        nested(inner, [&] { add_block(rows, seen_by(queries, keys), gradients); });
        return tile::Values{};
      };
      b().branch(b().compare(tile::IntPredicate::Slt, keys.part.start, end_of(queries)), visit, {});
    });
  }

  void add_block(const Rows& rows, const Stretch& keys, const AttentionGradients& gradients) {
    const Stretch& queries = rows.queries;
    Value weights =
        compute(ScalarOp::Exp, {compute(ScalarOp::Sub, {scores(queries, keys), rows.log_sums})});
    // A query's NaN must not reach the values that it cannot see.
    const sym::Expr is_seen = sym::less_equal(keys.axis.index(), queries.axis.index());
    if (const Value seen = attention().is_causal ? truth(is_seen) : Value{}) {
      weights = b().select(seen, weights, number(0));
    }
    const Value of_weights =
        product(rows.of_result, matrix(attention().value, keys), queries, features(), keys);
    const Matrix of_scores{
        compute(ScalarOp::Mul, {weights, compute(ScalarOp::Sub, {of_weights, rows.mean})}),
        keys.part.length, index(1)};

    const auto add_product = [&](const graph::View& to, const Matrix& left, const Matrix& right,
                                 const Stretch& lines, const Stretch& depth, Value factor) {
      nested(b(), [&] {
        Value term = product(left, transposed(right), lines, depth, features(),
                             depth.axis.id == kQuery ? kQueriesPerSum : 0);
        if (factor) term = compute(ScalarOp::Mul, {term, factor});
        write(to, compute(ScalarOp::Add, {read(to), term}));
      });
    };
    add_product(gradients.query, of_scores, matrix(attention().key, keys), queries, keys, scale());
    add_product(gradients.key, transposed(of_scores), matrix(attention().query, queries), keys,
                queries, scale());
    add_product(gradients.value, transposed({weights, keys.part.length, index(1)}), rows.of_result,
                keys, queries, {});
  }
};

}  // namespace

Kernel schedule_attention_backward(const graph::Graph& graph,
                                   const fusion::AttentionBackward& backward,
                                   const Processor& processor) {
  return attention_kernel<BackwardEmitter>("attention_backward", graph, backward.forward, processor,
                                           backward.gradients);
}

}  // namespace tilefuse::schedule
