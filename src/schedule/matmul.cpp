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

/// A run is one trip of the micro-kernel's loop, so this bounds its code.
constexpr int64_t kLongestRun = 8;

Expr is_within(const Expr& position, const Expr& length) {
  return sym::less_equal(0, position) * sym::less(position, length);
}

/// The rows of a planar image that a program copies for its patches.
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
    Value product = multiply(x, y, index(layout.sizes[2]), layout.dtype, {left.dim, right.dim},
                             blocking.tactics());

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
  Expr batch() const { return nest().axes[fusion::kBatch].index(); }

  Expr start_of_batch(const Side& side) const {
    const auto& patches = side.factor.patches;
    const Expr item = sym::floor_div(batch(), patches ? patches->deep.positions : 1);
    return side.factor.view.layout.offset_of({item, 0, 0});
  }

  Matrix matrix(const Side& side, const Part& part) {
    const auto& [tensor, layout] = side.factor.view;
    if (const auto& patches = side.factor.patches) {
      return patches->channels_last ? pixel_patches(side, *patches, part)
                                    : planar_patches(side, *patches, part);
    }
    const bool is_packed = side.factor.panel != 0;
    // A part starts where a panel does.
    const Value skipped = times(part.start, index(is_packed ? layout.sizes[2] : layout.strides[1]));
    return {.data = b().add_ptr(pointer(tensor, layout.dtype, start_of_batch(side)), skipped),
            .line_stride = index(layout.strides[1]),
            .depth_stride = index(layout.strides[2]),
            .is_packed = is_packed};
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

  /// Cuts an axis of the open tile, which runs down the image, to the program's share.
  void limit_rows(const Side& side, int axis, Value first, Value count) {
    if (side.blocks() == 1) return;
    tile_[axis].start = first;
    if (tile_[axis].axis.extent != 1) shape_[axis] = b().extent(count);
  }

  /// Of a channels-last image. Each position's patch is a few runs of memory, so the product reads
  /// them where they are: in the image, or in a padded copy of the program's rows.
  Matrix pixel_patches(const Side& side, const fusion::Patches& patches, const Part& part) {
    const auto& [tensor, layout] = side.factor.view;
    const Expr& channels = patches.channels;
    const fusion::Window& deep = patches.deep;
    const fusion::Window& down = patches.down;
    const fusion::Window& across = patches.across;
    const Value first = b().apply(OpKind::DivUI, {part.start, index(across.positions)});
    const Value count = b().apply(OpKind::DivUI, {part.length, index(across.positions)});
    const Value top = times(first, index(down.stride));

    Matrix matrix;
    Expr pitch = down.memory_stride;
    Value plane_pitch;
    const Expr front = sym::mod(batch(), deep.positions) * deep.stride - deep.padding;
    if (deep.padding == 0 && down.padding == 0 && across.padding == 0) {
      const Expr start = start_of_batch(side) + front * deep.memory_stride;
      matrix.data = b().add_ptr(pointer(tensor, layout.dtype, start), times(top, index(pitch)));
      plane_pitch = index(deep.dilation * deep.memory_stride);
    } else {
      pitch = across.span() * channels;
      const Value height =
          add(times(count, index(down.stride)), index(down.reach() + 1 - down.stride));
      plane_pitch = times(height, index(pitch));
      const sym::Exprs i = open_tile({deep.taps, down.span(), pitch});
      limit_rows(side, 1, top, height);
      bind_tile();
      const Expr z = front + i[0] * deep.dilation;
      const Expr y = i[1] - down.padding;
      const Expr x = i[2] - across.padding * channels;
      matrix.data = copy_padded(side, z * deep.memory_stride + y * down.memory_stride + x,
                                is_within(z, deep.length) * is_within(y, down.length) *
                                    is_within(x, across.length * channels));
    }

    const sym::Exprs at = open_tile({down.positions, across.positions});
    limit_rows(side, 0, index(0), count);
    bind_tile();
    matrix.line_stride = table(at[0] * down.stride * pitch + at[1] * across.stride * channels);

    const bool taps_touch = across.dilation == 1;
    const Expr stretch = taps_touch ? across.taps * channels : channels;
    matrix.run = kLongestRun;
    while (sym::mod(stretch, matrix.run) != 0) --matrix.run;
    const sym::Exprs k = open_tile({deep.taps, down.taps, taps_touch ? Expr(1) : across.taps,
                                    sym::floor_div(stretch, matrix.run)});
    bind_tile();
    const Expr in_plane =
        k[1] * down.dilation * pitch + k[2] * across.dilation * channels + k[3] * matrix.run;
    matrix.depth_stride = add(table(in_plane), times(table(k[0]), plane_pitch));
    return matrix;
  }

  Value table(const Expr& offset) { return b().broadcast(index(offset), shape_); }

  /// The open tile of an image's elements, with zeros where they are not `inside` it.
  Value copy_padded(const Side& side, const Expr& offset, const Expr& inside) {
    const auto& [tensor, layout] = side.factor.view;
    const Value from = pointer(tensor, layout.dtype, start_of_batch(side) + offset);
    const Value mask = truth(inside);
    const Value zero = mask ? b().real(tile::scalar_of(layout.dtype), 0) : Value{};
    return b().broadcast(b().load(from, mask, zero), shape_);
  }

  Matrix planar_patches(const Side& side, const fusion::Patches& patches, const Part& part) {
    const auto& [channels_last, channels, channel_stride, deep, down, across] = patches;
    const Band band(down);
    const Value width = index(across.positions);
    const Value height =
        add(b().apply(OpKind::DivUI, {part.length, width}), index(band.extra_rows));

    constexpr int kRowAxis = 3;
    const sym::Exprs i = open_tile(
        {channels, across.taps, band.phases, down.positions + band.extra_rows, across.positions});
    limit_rows(side, kRowAxis, b().apply(OpKind::DivUI, {part.start, width}), height);
    bind_tile();
    const Expr y = i[kRowAxis] * down.stride + i[2] - down.padding;
    const Expr x = i[4] * across.stride + i[1] * across.dilation - across.padding;
    const Value copies =
        copy_padded(side, i[0] * channel_stride + y * down.memory_stride + x * across.memory_stride,
                    is_within(y, down.length) * is_within(x, across.length));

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
