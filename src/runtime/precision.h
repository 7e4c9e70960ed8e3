#pragma once

#include <cstdint>

namespace tilefuse::runtime {

/// How much accuracy a matmul on a GPU may trade for speed. These mirror PyTorch's settings.
struct MatmulPrecision {
  /// How partial sums along the inner axis may be combined.
  enum class Reduction : uint8_t { InAnyType, InFloat32, Never };

  bool tf32 = false;
  bool f16_accumulation = false;
  Reduction f16 = Reduction::InAnyType;
  Reduction bf16 = Reduction::InAnyType;

  bool operator==(const MatmulPrecision&) const = default;
};

}  // namespace tilefuse::runtime
