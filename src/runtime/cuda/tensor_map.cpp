#include "runtime/cuda/tensor_map.h"

#include "runtime/cuda/driver.h"

namespace tilefuse::runtime {

TensorMap encode_tensor_map(const CudaCode::TensorMapType& type, std::span<const Param> params,
                            std::span<const int64_t> arguments) {
  constexpr size_t kMostAxes = 5;
  constexpr int kTensorFloat32 = 11;
  constexpr int kPromoteBy128Bytes = 2;
  const size_t rank = type.block.size();
  TF_CHECK(rank >= 1 && rank <= kMostAxes && params.size() > 2 * rank);

  // The driver counts axes from the innermost, and has no stride for that one.
  std::array<uint64_t, kMostAxes> sizes{};
  std::array<uint64_t, kMostAxes> strides{};
  std::array<uint32_t, kMostAxes> block{};
  const std::array<uint32_t, kMostAxes> steps{1, 1, 1, 1, 1};
  for (size_t axis = 0; axis < rank; ++axis) {
    const size_t inner = rank - 1 - axis;
    sizes[inner] = arguments[params[1 + axis].argument];
    block[inner] = type.block[axis];
    const int64_t stride = arguments[params[1 + rank + axis].argument];
    if (inner > 0) {
      strides[inner - 1] = stride * type.element_bytes;
    } else if (stride != 1) {
      fail(ErrorKind::Value, "a tensor descriptor's last stride must be 1, not ", stride);
    }
  }
  if (type.is_packed) sizes[0] *= 2;

  const Param& base = params.front();
  const CudaDriver& driver = CudaDriver::get();
  TensorMap map{};
  driver.check(
      driver.encode_tensor_map(&map, base.rounds_to_tf32 ? kTensorFloat32 : type.element_type, rank,
                               arguments[base.argument], sizes.data(), strides.data(), block.data(),
                               steps.data(), /*interleave=*/0, type.swizzle, kPromoteBy128Bytes,
                               base.pads_with_nan ? 1 : 0),
      "describing a tensor, whose address and strides must be multiples of 16 bytes");
  return map;
}

}  // namespace tilefuse::runtime
