#include "plan/layouts.h"

#include <algorithm>

#include "graph/convolution.h"
#include "graph/freeze.h"
#include "graph/passes.h"
#include "plan/generated_matmul.h"

namespace tilefuse::plan {
namespace {

using graph::Node;

bool is_on_gpu(const graph::Graph& graph, const Node& node, const Options& options) {
  return options.schedules_for_gpu(graph.tensors[node.operand(0).tensor].device);
}

bool is_generated(const graph::Graph& graph, const Node& node, const Options& options) {
  const auto product = fusion::contraction_of(node);
  return product && generates_matmul(graph, *product, options);
}

// oneDNN multiplies 16-bit channels in pairs. Channels-last, it completes an odd count with the
// next pixel's first channel and a weight of zero, which makes a NaN of an infinity there.
bool would_read_next_pixel(const Node& node) {
  const graph::Layout& image = node.operand(0).layout;
  const sym::Expr& groups = convolution_setting(node, graph::kConvolutionGroups);
  const bool has_depthwise_kernel = groups != 1 && groups == image.sizes[1] &&
                                    groups == node.result().layout.sizes[1] &&
                                    convolution_setting(node, graph::kConvolutionIsTransposed) == 0;
  return size_of(image.dtype) == 2 && !has_depthwise_kernel &&
         sym::mod(sym::floor_div(image.sizes[1], groups), 2) != 0;
}

}  // namespace

void choose_layouts(graph::Graph& graph, const Options& options) {
  if (options.frozen) {
    graph::fold_batch_norms(graph, *options.frozen);
    // A kernel of ours would lose what it does to its result while that is in the cache.
    graph::merge_matmuls(graph, *options.frozen, [&](const Node& node, bool is_read_by_loops) {
      return !is_read_by_loops || !is_generated(graph, node, options);
    });
  }

  // A check for NaN must see a convolution's own operands and result.
  if (options.nan_check == NanCheck::Off) {
    const auto is_for_cudnn = [&](const Node& node) { return is_on_gpu(graph, node, options); };
    // cuDNN adds a bias with a kernel of its own.
    graph::detach_convolution_biases(graph, is_for_cudnn);
    graph::unfold_thin_images(graph, is_for_cudnn);
  }
  // Tensor cores read channels-last, so cuDNN transposes anything else on its way in and out.
  // Around a lone convolution we would only do the same.
  const bool has_several = std::ranges::count_if(graph.nodes, [](const Node& node) {
                             return is_convolution(node) || is_convolution_backward(node);
                           }) > 1;
  const bool all_generated = std::ranges::all_of(graph.nodes, [&](const Node& node) {
    return !is_convolution(node) || is_generated(graph, node, options);
  });
  graph::use_channels_last(graph, [&](const Node& node) {
    if (is_on_gpu(graph, node, options)) {
      return has_several && node.operand(0).layout.dtype != DType::F64;
    }
    if (!is_convolution(node)) return false;
    if (generates_if_channels_last(graph, node, options)) return true;
    // Where eager's result is channels-last, eager turns the operands too.
    const graph::Layout& result = node.result().layout;
    if (!same_places(result, graph::contiguous(result.dtype, result.sizes))) return true;
    // Our planar kernels read filters as they are, which is worth more unless those are frozen.
    return has_several && (options.frozen || !all_generated) && !would_read_next_pixel(node);
  });

  if (!options.frozen) return;
  graph::pack_weights(graph, *options.frozen, [&](const Node& node) -> int64_t {
    const auto product = fusion::contraction_of(node);
    const bool can_pack = product && !product->filters_are_rows &&
                          product->rows.view.tensor != node.operand(1).tensor &&
                          generates_matmul(graph, *product, options);
    return can_pack ? panel_width(*product, options) : 0;
  });
}

}  // namespace tilefuse::plan
