#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "runtime/kernel.h"

namespace tilefuse::runtime {

/// What a GPU's tensor memory accelerator needs to know of a tensor, in the driver's own format.
struct alignas(128) TensorMap {
  std::array<uint64_t, 16> words;
};

/// `params` starts with the map's own, which its tensor's sizes and strides follow.
TensorMap encode_tensor_map(const CudaCode::TensorMapType& type, std::span<const Param> params,
                            std::span<const int64_t> arguments);

}  // namespace tilefuse::runtime
