#include "fusion/contraction.h"

#include <algorithm>
#include <array>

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

Contraction of_matmul(const Node& node, const graph::Matmul& matmul) {
  Contraction product{.rows = {batched(node.operand(0))},
                      .columns = {transposed(batched(node.operand(1)))},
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

std::optional<Contraction> of_convolution(const Node& node, const graph::LibraryCall& call) {
  enum : uint8_t { kStride = 3, kPadding, kDilation, kTransposed, kGroups = 8 };
  const auto scalar = [&](int i) { return std::get<graph::Scalar>(call.arguments[i].value).value; };
  const Layout& image = node.operand(0).layout;
  const Layout& filter = node.operand(1).layout;
  const Layout& result = node.result().layout;
  const std::vector<int> planar{0, 1, 2, 3};
  const std::vector<int> channels_last{0, 2, 3, 1};
  if (image.rank() != 4 || scalar(kTransposed) != 0 || scalar(kGroups) != 1 || image.is_empty() ||
      !items_are_dense(filter, planar)) {
    return std::nullopt;
  }

  std::array<Window, 2> windows;
  bool is_pointwise = true;
  for (int axis = 0; axis < 2; ++axis) {
    const auto setting = [&](int i) {
      const auto& list = std::get<std::vector<graph::Scalar>>(call.arguments[i].value);
      return (axis == 0 ? list.front() : list.back()).value.constant();
    };
    const auto stride = setting(kStride);
    const auto padding = setting(kPadding);
    const auto dilation = setting(kDilation);
    if (!stride || !padding || !dilation) return std::nullopt;
    windows[axis] = {image.sizes[axis + 2],
                     image.strides[axis + 2],
                     filter.sizes[axis + 2],
                     result.sizes[axis + 2],
                     *stride,
                     *padding,
                     *dilation};
    is_pointwise &= windows[axis].taps == 1 && *stride == 1 && *padding == 0;
  }

  const Expr& batch = result.sizes[0];
  const Expr& filters = result.sizes[1];
  const Expr& channels = filter.sizes[1];
  const Expr pixels = result.sizes[2] * result.sizes[3];
  const Expr depth = channels * filter.sizes[2] * filter.sizes[3];
  const Factor weights{
      viewed_as(node.operand(1), {batch, filters, depth}, {0, filter.strides[0], 1})};
  const auto inputs = [&](const Expr& pixel_stride, const Expr& depth_stride) {
    return Factor{viewed_as(node.operand(0), {batch, pixels, depth},
                            {image.strides[0], pixel_stride, depth_stride})};
  };

  Contraction product;
  const bool is_planar = same_places(result, graph::dense(result.dtype, result.sizes, planar));
  if (is_planar && is_pointwise && items_are_dense(image, planar)) {
    product = {weights, inputs(1, pixels)};
  } else if (is_planar) {
    product = {weights, inputs(0, 0)};
    product.columns.patches = Patches{channels, image.strides[1], windows[0], windows[1]};
  } else if (is_pointwise && items_are_dense(image, channels_last) &&
             same_places(result, graph::dense(result.dtype, result.sizes, channels_last))) {
    product = {inputs(channels, 1), weights};
  } else {
    return std::nullopt;
  }
  const Exprs sizes{batch, is_planar ? filters : pixels, is_planar ? pixels : filters};
  product.result = {node.result().tensor, graph::contiguous(result.dtype, sizes)};
  if (node.operands.size() > 2) {
    const Expr& step = node.operand(2).layout.strides[0];
    product.addend =
        viewed_as(node.operand(2), sizes, is_planar ? Exprs{0, step, 0} : Exprs{0, 0, step});
  }
  return product;
}

}  // namespace

std::optional<Contraction> contraction_of(const Node& node) {
  if (const auto* matmul = std::get_if<graph::Matmul>(&node.op)) return of_matmul(node, *matmul);
  const auto* call = std::get_if<graph::LibraryCall>(&node.op);
  if (call == nullptr || call->op != "aten::convolution") return std::nullopt;
  bool same_types = true;
  graph::for_each_view(node.operands, [&](const View& operand) {
    same_types &= operand.layout.dtype == node.result().layout.dtype;
  });
  return same_types ? of_convolution(node, *call) : std::nullopt;
}

}  // namespace tilefuse::fusion
