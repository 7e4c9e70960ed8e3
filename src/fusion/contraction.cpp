#include "fusion/contraction.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/convolution.h"

namespace tilefuse::fusion {
namespace {

using graph::Layout;
using graph::Node;
using graph::View;
using sym::Expr;
using sym::Exprs;

/// The same memory with other axes.
View viewed_as(View view, Exprs sizes, Exprs strides) {
  view.layout.sizes = std::move(sizes);
  view.layout.strides = std::move(strides);
  return view;
}

View batched(View view) {
  if (view.layout.rank() == 2) {
    view.layout.sizes.insert(view.layout.sizes.begin(), 1);
    view.layout.strides.insert(view.layout.strides.begin(), 0);
  }
  return view;
}

View transposed(View view) {
  std::swap(view.layout.sizes[1], view.layout.sizes[2]);
  std::swap(view.layout.strides[1], view.layout.strides[2]);
  return view;
}

Factor packed(const View& panels, const Expr& batch, const Expr& lines, const Expr& depth) {
  const int64_t panel = panels.layout.sizes.back().offset();
  return {.view = viewed_as(panels, {batch, lines, depth}, {0, 1, panel}), .panel = panel};
}

Contraction of_matmul(const Node& node, const graph::Matmul& matmul) {
  const View& b = node.operand(1);
  const Exprs& sizes = node.result().layout.sizes;
  Contraction product{.rows = {batched(node.operand(0))},
                      .columns = b.layout.rank() > sizes.size()
                                     ? packed(b, 1, sizes[1], b.layout.sizes[1])
                                     : Factor{transposed(batched(b))},
                      .result = batched(node.result()),
                      .alpha = matmul.alpha,
                      .beta = matmul.beta};
  if (node.operands.size() > 2) product.addend = batched(node.operand(2));
  return product;
}

/// Whether each item of the first axis is dense, with its axes nested in this order.
bool items_are_dense(const Layout& layout, const std::vector<int>& order) {
  Layout wanted = graph::dense(layout.dtype, layout.sizes, order);
  wanted.strides[0] = layout.strides[0];
  wanted.offset = layout.offset;
  return same_places(layout, wanted);
}

/// How the filter moves along an axis of the image, if that is known now.
std::optional<Window> window_of(const Node& node, int axis, const Expr& taps) {
  const auto setting = [&](graph::ConvolutionArgument position) {
    return convolution_setting(node, position, axis).constant();
  };
  const auto stride = setting(graph::kConvolutionStride);
  const auto padding = setting(graph::kConvolutionPadding);
  const auto dilation = setting(graph::kConvolutionDilation);
  if (!stride || !padding || !dilation) return std::nullopt;
  const Layout& image = node.operand(0).layout;
  return Window{image.sizes[axis],
                image.strides[axis],
                taps,
                node.result().layout.sizes[axis],
                *stride,
                *padding,
                *dilation};
}

std::optional<Contraction> of_convolution(const Node& node) {
  const Layout& image = node.operand(0).layout;
  const Layout& filter = node.operand(1).layout;
  const Layout& result = node.result().layout;
  const int rank = image.rank();
  if (rank < 3 || rank > 5 || image.is_empty() || !is_dense_convolution(node)) {
    return std::nullopt;
  }
  // Packed filters are panel x taps... x channel x filter.
  const bool is_packed = filter.rank() > rank;
  // A signal is an image of one column, since programs take whole rows.
  std::array<Window, 3> windows;
  for (int axis = 2; axis < rank; ++axis) {
    const auto window = window_of(node, axis, filter.sizes[is_packed ? axis - 1 : axis]);
    if (!window) return std::nullopt;
    windows[rank == 5 ? axis - 2 : axis - 1] = *window;
  }
  const auto& [deep, down, across] = windows;
  const auto moves_by_one = [](const Window& window) {
    return window.taps == 1 && window.stride == 1 && window.padding == 0;
  };
  const bool is_pointwise = std::ranges::all_of(windows, moves_by_one);

  const std::vector<int> planar = graph::axes_between(0, rank);
  const std::vector<int> channels_last = graph::channels_last_order(rank);
  const auto fits = [&](const std::vector<int>& order) {
    return same_places(result, graph::dense(result.dtype, result.sizes, order)) &&
           (is_packed || items_are_dense(filter, order));
  };
  const Expr& filters = result.sizes[1];
  const Expr& channels = filter.sizes[is_packed ? rank - 1 : 1];
  const Expr depth = channels * deep.taps * down.taps * across.taps;
  Expr batch = result.sizes[0];
  Expr pixels = deep.positions * down.positions * across.positions;
  const auto weights = [&] {
    if (is_packed) return packed(node.operand(1), batch, filters, depth);
    return Factor{viewed_as(node.operand(1), {batch, filters, depth}, {0, filter.strides[0], 1})};
  };
  const auto inputs = [&](const Expr& pixel_stride, const Expr& depth_stride) {
    return Factor{viewed_as(node.operand(0), {batch, pixels, depth},
                            {image.strides[0], pixel_stride, depth_stride})};
  };
  const auto patches = [&](bool are_channels_last) {
    Factor factor = inputs(0, 0);
    factor.patches =
        Patches{are_channels_last, channels, image.strides[1], windows[0], windows[1], windows[2]};
    return factor;
  };

  Contraction product;
  const bool rows_are_dense = (channels == 1 || image.strides[1] == 1) &&
                              (across.length == 1 || across.memory_stride == channels);
  const bool is_channels_last = fits(channels_last) && rows_are_dense;
  if (is_channels_last && is_pointwise && items_are_dense(image, channels_last)) {
    if (image.strides[0] == pixels * channels) pixels *= std::exchange(batch, 1);
    product = {inputs(channels, 1), weights()};
  } else if (is_channels_last) {
    batch *= deep.positions;
    pixels = down.positions * across.positions;
    product = {patches(true), weights()};
  } else if (!is_packed && fits(planar)) {
    const bool is_matrix = is_pointwise && items_are_dense(image, planar);
    if (!is_matrix && rank == 5) return std::nullopt;
    product = {weights(), is_matrix ? inputs(1, pixels) : patches(false)};
  } else {
    return std::nullopt;
  }
  const Exprs sizes =
      is_channels_last ? Exprs{batch, pixels, filters} : Exprs{batch, filters, pixels};
  product.is_convolution = true;
  product.filters_are_rows = !is_channels_last;
  product.result = {node.result().tensor, graph::contiguous(result.dtype, sizes)};
  if (node.operands.size() > 2) {
    const Expr& step = node.operand(2).layout.strides[0];
    product.addend =
        viewed_as(node.operand(2), sizes, is_channels_last ? Exprs{0, 0, step} : Exprs{0, step, 0});
  }
  return product;
}

}  // namespace

std::optional<Contraction> contraction_of(const Node& node) {
  if (const auto* matmul = std::get_if<graph::Matmul>(&node.op)) return of_matmul(node, *matmul);
  if (!is_convolution(node)) return std::nullopt;
  bool same_types = true;
  graph::for_each_view(node.operands, [&](const View& operand) {
    same_types &= operand.layout.dtype == node.result().layout.dtype;
  });
  return same_types ? of_convolution(node) : std::nullopt;
}

}  // namespace tilefuse::fusion
