#pragma once

#include <optional>

#include "graph/graph.h"

namespace tilefuse::fusion {

/// softmax(scale * query @ key.T + mask) @ value. The views' first axes are the batch, the head and
/// the query or key. Neighbouring heads of the query may share one of the key and the value.
struct Attention {
  graph::View query;
  graph::View key;
  graph::View value;
  graph::View result;
  graph::View log_sums;  ///< The logarithm of each softmax's denominator, for the backward pass.
  std::optional<graph::View> mask = {};     ///< With a stride of 0 where it is broadcast.
  std::optional<graph::Scalar> scale = {};  ///< By default, 1 over the root of a query's length.
  bool is_causal = false;                   ///< Whether query i sees only the keys up to i.
  /// Whether the operands' lengths and heads agree. Tracing gives each tensor symbols of its own.
  sym::Expr sizes_agree = 1;
};

struct AttentionGradients {
  graph::View result;  ///< This one is given.
  graph::View query;
  graph::View key;
  graph::View value;
};

struct AttentionBackward {
  Attention forward;  ///< Its result and its sums are read.
  AttentionGradients gradients;
};

/// What a call of a library's attention computes, if it has no dropout and plain operands.
std::optional<Attention> attention_of(const graph::Node& node);
/// The same for the backward pass of the CPU's.
std::optional<AttentionBackward> attention_backward_of(const graph::Node& node);

}  // namespace tilefuse::fusion
