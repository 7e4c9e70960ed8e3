#pragma once

#include <optional>

#include "graph/graph.h"

namespace tilefuse::fusion {

/// How a convolution's filter moves along one axis of an image. The defaults are for an axis that
/// the image does not have.
struct Window {
  sym::Expr length = 1;         ///< Of the image.
  sym::Expr memory_stride = 0;  ///< Of the image.
  sym::Expr taps = 1;
  sym::Expr positions = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  /// From the first tap to the last.
  sym::Expr reach() const { return (taps - 1) * dilation; }
  /// From the first position's first tap through the last position's last.
  sym::Expr span() const { return (positions - 1) * stride + reach() + 1; }
};

/// A matrix that is nowhere in memory. Its lines are the filter's positions, and its depth is the
/// channels and taps under the filter, each in row-major order.
struct Patches {
  /// Whether the channels are innermost instead, in the depth and in the image's dense rows.
  bool channels_last = false;
  sym::Expr channels;
  sym::Expr channel_stride;
  /// Through the planes of a volume, which must be channels-last. Each position has a matrix of its
  /// own, and those of an item follow one another in the batch.
  Window deep;
  Window down;
  Window across;
};

/// One operand of a batch of matrix products.
struct Factor {
  /// Its axes are the batch, the result's rows or columns, and the depth. Of patches, it has only
  /// the first stride.
  graph::View view;
  std::optional<Patches> patches = {};
  /// If it is not 0, the lines are packed: each so many are a dense matrix of depth x `panel`.
  int64_t panel = 0;
};

/// result = alpha * rows @ columns + beta * addend. The result is contiguous, and has a batch axis.
struct Contraction {
  Factor rows;
  Factor columns;
  graph::View result;
  std::optional<graph::View> addend = {};
  double alpha = 1;
  double beta = 1;
  bool is_convolution = false;
  bool filters_are_rows = false;  ///< Of a convolution, which is then planar.
};

/// What a Matmul computes, or a convolution that can be run as one without changing any layout.
/// Weights that have one more axis than the other operand are packed, as panel x depth x lines.
std::optional<Contraction> contraction_of(const graph::Node& node);

}  // namespace tilefuse::fusion
