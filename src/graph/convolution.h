#pragma once

#include <vector>

#include "graph/graph.h"

/// Reads the LibraryCalls of convolutions. The operands of a forward one are the image, the filters
/// and perhaps a bias. Those of a backward one are the result's gradient, the image and the
/// filters.
namespace tilefuse::graph {

/// The positions of the arguments of `aten::convolution`.
enum ConvolutionArgument : uint8_t {
  kConvolutionBias = 2,
  kConvolutionStride,
  kConvolutionPadding,
  kConvolutionDilation,
  kConvolutionIsTransposed,
  kConvolutionGroups = 8,
};

inline bool calls_library(const Node& node, std::string_view op) {
  const auto* call = std::get_if<LibraryCall>(&node.op);
  return call != nullptr && call->op == op;
}

inline bool is_convolution(const Node& node) { return calls_library(node, "aten::convolution"); }

inline bool is_convolution_backward(const Node& node) {
  return calls_library(node, "aten::convolution_backward");
}

/// One of a forward convolution's arguments that is a single number.
inline const Expr& convolution_setting(const Node& node, ConvolutionArgument position) {
  return std::get<Scalar>(std::get<LibraryCall>(node.op).arguments[position].value).value;
}

/// Its stride, padding or dilation along an axis of the image. A list of one serves every axis.
inline const Expr& convolution_setting(const Node& node, ConvolutionArgument position, int axis) {
  const auto& list =
      std::get<std::vector<Scalar>>(std::get<LibraryCall>(node.op).arguments[position].value);
  return list[list.size() == 1 ? 0 : axis - 2].value;
}

/// Whether a forward convolution is neither grouped nor transposed.
inline bool is_dense_convolution(const Node& node) {
  return convolution_setting(node, kConvolutionIsTransposed) == 0 &&
         convolution_setting(node, kConvolutionGroups) == 1;
}

/// The axes, outermost first, with axis 1 innermost.
inline std::vector<int> channels_last_order(int rank) {
  std::vector<int> order = axes_between(1, rank);
  order[0] = 0;
  order.push_back(1);
  return order;
}

inline Layout channels_last(DType dtype, const Exprs& sizes) {
  return dense(dtype, sizes, channels_last_order(static_cast<int>(sizes.size())));
}

}  // namespace tilefuse::graph
