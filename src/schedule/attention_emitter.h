#pragma once

#include "fusion/attention.h"
#include "schedule/product_emitter.h"

namespace tilefuse::schedule {

/// The steps from a product of a query and a key, which is the first, to the softmax's operand.
fusion::Nest scores_nest(const fusion::Attention& attention);

/// What the CPU's kernels for attention and for its gradients share. They compute the same
/// scores to the last bit, whose rounding errors then cancel against the saved sums.
class AttentionEmitter : public ProductEmitter {
 public:
  /// `nest` is the attention's `scores_nest`.
  AttentionEmitter(const graph::Graph& graph, const fusion::Nest& nest, tile::Builder& builder,
                   const fusion::Attention& attention, const Processor& processor);

  enum AxisId : uint8_t { kBatch, kHead, kQuery, kKey, kFeature };
  static constexpr int64_t kQueryUnit = 12;
  static constexpr int64_t kKeyUnit = 16;

 protected:
  /// Into blocks of whole units, as even as they can be. So none is thin, which would round its
  /// sums in another way.
  struct Cut {
    AxisId axis;
    int64_t most;
    int64_t unit;
  };

  /// What a program has of an axis.
  struct Stretch {
    fusion::Axis axis;
    Part part;
    sym::Expr most;  ///< Its greatest length.
  };

  const fusion::Attention& attention() const { return attention_; }
  int threads() const { return processor_.threads; }
  sym::Expr block_count(const Cut& cut) const;
  /// Takes a digit off `digits`, which picks a block.
  Stretch take_block(const Cut& cut, tile::Value& digits);
  Stretch all_of(AxisId id);
  tile::Value end_of(const Stretch& stretch) {
    return add(stretch.part.start, stretch.part.length);
  }
  /// Drops the keys that a causal mask hides from all the queries, but leaves a unit.
  Stretch seen_by(const Stretch& queries, Stretch keys);
  Stretch features();

  void open_tile(const Stretch& rows, const Stretch& columns);
  /// Opens the tile of a product, and computes it.
  tile::Value product(const Matrix& left, const Matrix& right, const Stretch& rows,
                      const Stretch& depth, const Stretch& columns, int64_t longest_sum = 0);
  /// The softmax's operand, as the open tile.
  tile::Value scores(const Stretch& queries, const Stretch& keys);
  tile::Value scale();

  /// Some rows of the bound head of the query, the key or the value.
  Matrix matrix(const graph::View& view, const Stretch& rows);
  static Matrix transposed(Matrix matrix);
  /// The open tile of the bound head. A view with no axis of features gives a column.
  tile::Value read(const graph::View& view);
  void write(const graph::View& view, tile::Value x);

  tile::Value compute(graph::ScalarOp op, const tile::Values& operands);
  tile::Value fold_rows(graph::ScalarOp op, tile::Value x);
  /// Of each row of `x` with that of `y`, in float64.
  tile::Value exact_dots(tile::Value x, tile::Value y);
  tile::Value number(double x);

 private:
  sym::Expr start_of_head(const graph::View& view) const;
  tile::Value pointers(const graph::View& view);

  const fusion::Attention& attention_;
  const Processor& processor_;
  DType dtype_;
};

/// Builds the kernel of an emitter whose `run` emits a program, and fills in the rest.
template <typename Derived, typename... Extra>
Kernel attention_kernel(const char* name, const graph::Graph& graph,
                        const fusion::Attention& attention, const Processor& processor,
                        const Extra&... extra) {
  const fusion::Nest nest = scores_nest(attention);
  Kernel kernel;
  tile::Function& function = kernel.module.functions.emplace_back();
  function.name = name;
  tile::Builder builder(function);
  Derived(graph, nest, builder, attention, processor).run(kernel, extra...);
  builder.finish();
  mark_restrict(kernel);
  return kernel;
}

}  // namespace tilefuse::schedule
