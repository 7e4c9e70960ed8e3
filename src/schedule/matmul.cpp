// A program multiplies one block of the result over the whole depth, and runs the nest on it while
// it is in the cache. Programs share nothing, so each packs what it needs of both operands.

#include "schedule/matmul.h"

#include <algorithm>

#include "fusion/matmul.h"
#include "schedule/product_emitter.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {
namespace {

using sym::Expr;
using tile::OpKind;
using tile::Value;

/// The rows of an image that a program copies for its patches.
///
/// There is one copy for each tap across, and for each phase of the stride down. In one of those,
/// what any tap sees at all the program's positions is a single run of memory.
struct Band {
  Expr phases;
  Expr extra_rows;  ///< Beyond one for each row of positions.

  explicit Band(const fusion::Window& down)
      : phases(sym::min(down.stride, down.reach() + 1)),
        extra_rows(sym::floor_div(down.reach(), down.stride)) {}
};

class MatmulEmitter : public ProductEmitter {
 public:
  MatmulEmitter(const graph::Graph& graph, const fusion::Nest& nest, tile::Builder& builder)
      : ProductEmitter(graph, nest, builder) {}

  std::vector<Argument> run(const Blocking& blocking) {
    // Programs that follow one another share their part of the right operand, the likelier weight.
    Value rest = program_number();
    const Part left = take_part(blocking.left.length(), blocking.left.block, rest);
    const Part right = take_part(blocking.right.length(), blocking.right.block, rest);
    bind(fusion::kBatch, rest);

    const graph::Layout& layout = blocking.left.factor.view.layout;
    const Matrix x = matrix(blocking.left, left);
    const Matrix y = matrix(blocking.right, right);
    const int64_t likely_rows = std::min(blocking.left.block.hint(), layout.sizes[1].hint());
    Value product = multiply(x, y, index(layout.sizes[2]), layout.dtype, {left.dim, right.dim},
                             {blocking.left.unit, blocking.right.unit}, likely_rows);

    const Part& rows = blocking.transposed ? right : left;
    const Part& columns = blocking.transposed ? left : right;
    tile_ = {{nest().axes[fusion::kRow], rows.start},
             {nest().axes[fusion::kColumn], columns.start}};
    shape_ = {rows.dim, columns.dim};
    bind_tile();
    if (blocking.transposed) {
      product = b().create(OpKind::Trans, {product}, b().type(product).with_shape(shape_),
                           {{"order", std::vector<int64_t>{1, 0}}});
    }
    define(0, product);
    for (int i = 0; i < nest().body.size(); ++i) value(i);
    b().finish();
    return arguments();
  }

 private:
  Expr start_of_batch(const Side& side) const {
    return side.factor.view.layout.offset_of({nest().axes[fusion::kBatch].index(), 0, 0});
  }

  Matrix matrix(const Side& side, const Part& part) {
    const auto& [tensor, layout] = side.factor.view;
    if (side.factor.patches) return patches(side, *side.factor.patches, part);
    const Value line_stride = index(layout.strides[1]);
    return {b().add_ptr(pointer(tensor, layout.dtype, start_of_batch(side)),
                        times(part.start, line_stride)),
            line_stride, index(layout.strides[2])};
  }

  /// Makes the tile one over new axes of these extents, and returns their indices.
  sym::Exprs open_tile(const sym::Exprs& extents) {
    sym::Exprs indices;
    tile_.clear();
    shape_.clear();
    for (const Expr& extent : extents) {
      tile_.push_back({{next_id_++, extent}, index(0)});
      shape_.push_back(whole(extent).dim);
      indices.push_back(tile_.back().axis.index());
    }
    return indices;
  }

  Matrix patches(const Side& side, const fusion::Patches& patches, const Part& part) {
    const auto& [channels, channel_stride, down, across] = patches;
    const auto& [tensor, layout] = side.factor.view;
    const Band band(down);
    const Value width = index(across.positions);
    const Value height =
        add(b().apply(OpKind::DivUI, {part.length, width}), index(band.extra_rows));

    constexpr int kRowAxis = 3;
    const sym::Exprs i = open_tile(
        {channels, across.taps, band.phases, down.positions + band.extra_rows, across.positions});
    tile_[kRowAxis].start = b().apply(OpKind::DivUI, {part.start, width});
    if (side.blocks() != 1 && i[kRowAxis] != 0) shape_[kRowAxis] = b().extent(height);
    bind_tile();
    const Expr y = i[kRowAxis] * down.stride + i[2] - down.padding;
    const Expr x = i[4] * across.stride + i[1] * across.dilation - across.padding;
    const Value from = pointer(tensor, layout.dtype,
                               start_of_batch(side) + i[0] * channel_stride +
                                   y * down.memory_stride + x * across.memory_stride);
    const Value inside = truth(sym::less_equal(0, y) * sym::less(y, down.length) *
                               sym::less_equal(0, x) * sym::less(x, across.length));
    const Value zero = inside ? b().real(tile::scalar_of(layout.dtype), 0) : Value{};
    const Value copies = b().broadcast(b().load(from, inside, zero), shape_);

    const sym::Exprs k = open_tile({channels, down.taps, across.taps});
    bind_tile();
    const Expr below = k[1] * down.dilation;
    const Expr copy = (k[0] * across.taps + k[2]) * band.phases + sym::mod(below, down.stride);
    const Value row = add(times(index(copy), height), index(sym::floor_div(below, down.stride)));
    return {copies, index(1), b().broadcast(times(row, width), shape_)};
  }

  int next_id_ = fusion::kColumn + 1;
};

}  // namespace

Kernel schedule_matmul(const graph::Graph& graph, const fusion::Contraction& product,
                       const fusion::Nest& nest, const Processor& processor) {
  const Blocking blocking = choose_blocking(product, processor);
  Kernel kernel{.programs = product.result.layout.sizes[0] * blocking.left.blocks() *
                            blocking.right.blocks()};
  tile::Function& function = kernel.module.functions.emplace_back();
  function.name = "matmul";
  tile::Builder builder(function);
  kernel.arguments = MatmulEmitter(graph, nest, builder).run(blocking);
  mark_restrict(kernel);
  return kernel;
}

int64_t likely_patch_bytes(const fusion::Contraction& product, const Processor& processor) {
  const auto& patches = product.columns.patches;
  if (!patches) return 0;
  const Blocking blocking = choose_blocking(product, processor);
  const Band band(patches->down);
  const Expr& pixels = (blocking.transposed ? blocking.left : blocking.right).block;
  return (patches->channels * patches->across.taps * band.phases).hint() *
         (pixels + band.extra_rows * patches->across.positions).hint() *
         size_of(product.result.layout.dtype);
}

}  // namespace tilefuse::schedule
