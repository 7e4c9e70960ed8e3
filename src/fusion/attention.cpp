#include "fusion/attention.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "symbolic/analysis.h"

namespace tilefuse::fusion {
namespace {

using graph::Layout;
using graph::Scalar;
using graph::View;

/// Where each op has its arguments, after the tensors that it always takes.
struct Signature {
  std::string_view op;
  int dropout;
  int is_causal;
  int scale;
  std::optional<int> mask = {};
  std::optional<int> returns_probabilities = {};
};

constexpr std::array<Signature, 4> kSignatures{{
    {"aten::_scaled_dot_product_flash_attention_for_cpu", 3, 4, 6, 5},
    {"aten::_scaled_dot_product_flash_attention", 3, 4, 6, {}, 5},
    {"aten::_scaled_dot_product_efficient_attention", 5, 6, 7, 3},
    {"aten::_scaled_dot_product_cudnn_attention", 5, 6, 8, 3, 7},
}};
constexpr Signature kBackward{"aten::_scaled_dot_product_flash_attention_for_cpu_backward", 6, 7, 9,
                              8};

std::optional<View> broadcast_mask(View mask, const sym::Exprs& sizes, sym::Expr& agree) {
  Layout& layout = mask.layout;
  if (layout.rank() == 2) {
    layout.sizes.insert(layout.sizes.begin(), 2, 1);
    layout.strides.insert(layout.strides.begin(), 2, 0);
  }
  if (layout.rank() != 4) return std::nullopt;
  for (int axis = 0; axis < 4; ++axis) {
    if (layout.sizes[axis] == 1) {
      layout.strides[axis] = 0;
    } else if (layout.sizes[axis] != sizes[axis]) {
      if (!sym::prove_less(1, layout.sizes[axis])) return std::nullopt;
      agree = agree * sym::equal(layout.sizes[axis], sizes[axis]);
    }
  }
  layout.sizes = sizes;
  return mask;
}

// Checks the operands that `attention` has, and adds the call's other arguments.
std::optional<Attention> complete(Attention attention, const graph::Node& node,
                                  const Signature& at) {
  const auto& call = std::get<graph::LibraryCall>(node.op);
  const auto argument = [&](int i) -> const auto& { return call.arguments[i].value; };
  const auto number = [&](int i) { return std::get<Scalar>(argument(i)).value; };
  const auto is_causal = number(at.is_causal).constant();
  if (number(at.dropout) != 0 || !is_causal ||
      (at.returns_probabilities && number(*at.returns_probabilities) != 0)) {
    return std::nullopt;
  }

  attention.is_causal = *is_causal != 0;
  const Layout& query = attention.query.layout;
  const Layout& key = attention.key.layout;
  const Layout& value = attention.value.layout;
  for (const Layout* layout : {&query, &key, &value}) {
    if (layout->rank() != 4 || layout->is_empty() || layout->strides[3] != 1 ||
        layout->dtype != query.dtype || layout->sizes[0] != query.sizes[0] ||
        layout->sizes[3] != query.sizes[3]) {
      return std::nullopt;
    }
  }
  if (key.sizes[1] != value.sizes[1]) return std::nullopt;
  attention.sizes_agree = sym::equal(key.sizes[2], value.sizes[2]) *
                          sym::equal(sym::mod(query.sizes[1], key.sizes[1]), 0);
  // The one op without a mask lines the last query up with the last key.
  if (!at.mask && attention.is_causal && query.sizes[2] != key.sizes[2]) return std::nullopt;

  if (const auto* scale = std::get_if<Scalar>(&argument(at.scale))) attention.scale = *scale;
  if (const int* mask = at.mask ? std::get_if<int>(&argument(*at.mask)) : nullptr) {
    attention.mask = broadcast_mask(node.operand(*mask),
                                    {query.sizes[0], query.sizes[1], query.sizes[2], key.sizes[2]},
                                    attention.sizes_agree);
    if (!attention.mask || attention.mask->layout.dtype != query.dtype) return std::nullopt;
  }
  if (attention.sizes_agree == 0) return std::nullopt;
  return attention;
}

}  // namespace

std::optional<Attention> attention_of(const graph::Node& node) {
  const auto* call = std::get_if<graph::LibraryCall>(&node.op);
  if (call == nullptr) return std::nullopt;
  const auto* at = std::ranges::find(kSignatures, call->op, &Signature::op);
  if (at == kSignatures.end()) return std::nullopt;
  Attention attention{node.operand(0), node.operand(1), node.operand(2), node.result(0)};
  if (const auto* sums = std::get_if<View>(&node.results[1])) attention.log_sums = *sums;
  return complete(std::move(attention), node, *at);
}

std::optional<AttentionBackward> attention_backward_of(const graph::Node& node) {
  const auto* call = std::get_if<graph::LibraryCall>(&node.op);
  if (call == nullptr || call->op != kBackward.op) return std::nullopt;
  const auto forward = complete(
      {node.operand(1), node.operand(2), node.operand(3), node.operand(4), node.operand(5)}, node,
      kBackward);
  if (!forward) return std::nullopt;
  const AttentionGradients gradients{node.operand(0), node.result(0), node.result(1),
                                     node.result(2)};
  const Layout& query = forward->query.layout;
  for (const Layout* layout : {&forward->result.layout, &gradients.result.layout}) {
    if (layout->dtype != query.dtype || layout->sizes != query.sizes) return std::nullopt;
  }
  const Layout& sums = forward->log_sums.layout;
  if (sums.dtype != query.dtype ||
      sums.sizes != sym::Exprs(query.sizes.begin(), query.sizes.end() - 1)) {
    return std::nullopt;
  }
  return AttentionBackward{*forward, gradients};
}

}  // namespace tilefuse::fusion
