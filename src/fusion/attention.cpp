#include "fusion/attention.h"

namespace tilefuse::fusion {
namespace {

using graph::Layout;
using graph::Scalar;
using graph::View;

std::optional<View> broadcast_mask(View mask, const sym::Exprs& sizes) {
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
      return std::nullopt;
    }
  }
  layout.sizes = sizes;
  return mask;
}

}  // namespace

std::optional<Attention> attention_of(const graph::Node& node) {
  enum : uint8_t { kDropout = 3, kIsCausal, kMask, kScale };
  const auto* call = std::get_if<graph::LibraryCall>(&node.op);
  if (call == nullptr || call->op != "aten::_scaled_dot_product_flash_attention_for_cpu") {
    return std::nullopt;
  }
  const auto argument = [&](int i) -> const auto& { return call->arguments[i].value; };
  const auto is_causal = std::get<Scalar>(argument(kIsCausal)).value.constant();
  if (std::get<Scalar>(argument(kDropout)).value != 0 || !is_causal) return std::nullopt;

  Attention attention{node.operand(0), node.operand(1), node.operand(2), node.result(0),
                      node.result(1)};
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
  if (key.sizes != value.sizes || sym::mod(query.sizes[1], key.sizes[1]) != 0) return std::nullopt;

  if (const auto* scale = std::get_if<Scalar>(&argument(kScale))) attention.scale = *scale;
  if (const int* mask = std::get_if<int>(&argument(kMask))) {
    attention.mask = broadcast_mask(node.operand(*mask),
                                    {query.sizes[0], query.sizes[1], query.sizes[2], key.sizes[2]});
    if (!attention.mask || attention.mask->layout.dtype != query.dtype) return std::nullopt;
  }
  return attention;
}

}  // namespace tilefuse::fusion
