// Tensor cores read a pixel's channels in whole vectors, so cuDNN pads a colour image to eight and
// then mostly multiplies zeros. A row of the window fills those vectors better. What remains is
// padded with zeros in both operands, so that no infinity is multiplied by one of those.

#include <algorithm>
#include <utility>

#include "graph/builder.h"
#include "graph/convolution.h"
#include "graph/passes.h"

namespace tilefuse::graph {
namespace {

constexpr int64_t kVector = 8;

/// In float32 this loses as often as it gains, and could swap an exact kernel for one of TF32. In
/// float16 it could lead to one of cuDNN's kernels that make -inf finite. With filters that do not
/// fill vectors either, cuDNN takes a kernel that is slower than before.
bool is_thin(const Node& node) {
  const Layout& filters = node.operand(1).layout;
  const auto channels = filters.sizes[1].constant();
  const auto taps = filters.sizes.back().constant();
  return is_dense_convolution(node) && filters.dtype == DType::BF16 && filters.rank() >= 4 &&
         channels && *channels < kVector && taps && *taps > 1 &&
         sym::mod(filters.sizes[0], kVector) == 0 && !node.operand(0).layout.is_empty() &&
         !node.result().layout.is_empty();
}

/// The sizes of the unfolded image.
Exprs unfolded_sizes(const Node& node) {
  // cuDNN has faster kernels for pairs of vectors, but for few pixels it may choose a slow one.
  constexpr int64_t kManyPixels = 1 << 16;
  const Exprs& filters = node.operand(1).layout.sizes;
  const Layout& result = node.result().layout;
  const bool is_large = result.numel().hint() >= kManyPixels * filters[0].hint();
  const int64_t multiple = is_large ? 2 * kVector : kVector;
  Exprs sizes = node.operand(0).layout.sizes;
  sizes[1] = sym::ceil_div(filters[1] * filters.back(), multiple) * multiple;
  sizes.back() = result.sizes.back();
  return sizes;
}

/// Whether the copy is not much larger than the result, or than the one that cuDNN would make. All
/// three are reckoned by the result's width, so that the answer holds for wider images too.
bool is_affordable(const Node& node) {
  const Layout& result = node.result().layout;
  Exprs padded = node.operand(0).layout.sizes;
  padded[1] = kVector;
  padded.back() =
      result.sizes.back() * convolution_setting(node, kConvolutionStride, result.rank() - 1);
  return sym::product(unfolded_sizes(node)).hint() <=
         2 * std::max(sym::product(padded).hint(), result.numel().hint());
}

void set_along_last_axis(Node& node, ConvolutionArgument position, int64_t value) {
  std::vector<Scalar> list;
  for (int axis = 2; axis < node.result().layout.rank(); ++axis) {
    list.push_back({convolution_setting(node, position, axis)});
  }
  list.back().value = value;
  std::get<LibraryCall>(node.op).arguments[position].value = std::move(list);
}

/// How a row of the window moves along the last axis.
struct Row {
  Expr channels;
  Expr taps;
  Expr stride = 1;
  Expr padding = 0;
  Expr dilation = 1;
};

/// The last axis of `sizes` counts the row's positions, and axis 1 its taps' channels.
View unfolded(Builder& b, const Val& x, const Row& row, const Exprs& sizes) {
  const auto at = [&](Exprs i) {
    const Expr tap = sym::floor_div(i[1], row.channels);
    i.back() = i.back() * row.stride + tap * row.dilation - row.padding;
    i[1] = sym::mod(i[1], row.channels);
    return i;
  };
  const auto inside = [&](const Exprs& i) {
    const Expr column = at(i).back();
    return sym::less(i[1], row.channels * row.taps) * sym::less(-1, column) *
           sym::less(column, x.sizes().back());
  };
  const Val rows = b.overlay(x, sizes, at, inside, b.scalar({0}, x.dtype()));
  return b.copy(rows, channels_last(x.dtype(), sizes)).view;
}

void unfold(Builder& b, Node node) {
  const View result = node.result();
  const Val filters = b.val(node.operand(1));
  const Exprs image_sizes = unfolded_sizes(node);
  Exprs filter_sizes = filters.sizes();
  filter_sizes[1] = image_sizes[1];
  filter_sizes.back() = 1;

  const int last = result.layout.rank() - 1;
  Row row{filters.size(1), filters.size(last)};
  node.operands[1] = unfolded(b, filters, row, filter_sizes);
  row.stride = convolution_setting(node, kConvolutionStride, last);
  row.padding = convolution_setting(node, kConvolutionPadding, last);
  row.dilation = convolution_setting(node, kConvolutionDilation, last);
  node.operands[0] = unfolded(b, b.val(node.operand(0)), row, image_sizes);
  set_along_last_axis(node, kConvolutionStride, 1);
  set_along_last_axis(node, kConvolutionPadding, 0);
  set_along_last_axis(node, kConvolutionDilation, 1);

  const Val turned = b.add_tensor(channels_last(result.layout.dtype, result.layout.sizes));
  node.results = {turned.view};
  b.add_node(std::move(node));
  b.copy_into(turned, result);
}

}  // namespace

void unfold_thin_images(Graph& graph, const std::function<bool(const Node&)>& gains) {
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  Builder b(graph);
  for (Node& node : nodes) {
    if (is_convolution(node) && gains(node) && is_thin(node) && is_affordable(node)) {
      b.begin(node.source, graph.tensors[node.result().tensor].device);
      unfold(b, std::move(node));
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace tilefuse::graph
