#pragma once

#include <optional>
#include <vector>

#include "fusion/fuse.h"
#include "fusion/nest.h"
#include "tile/ir.h"

/// Decides how a Nest's loops map onto a target's programs and tiles, and writes the kernel.
namespace tilefuse::schedule {

/// What a launch passes for one parameter of a kernel.
struct Argument {
  enum class Kind : uint8_t {
    Pointer,  ///< To the start of `tensor`'s memory.
    Size,     ///< `value`, for index arithmetic.
    Integer,  ///< `value`, as data.
    Real,
  };

  Kind kind = Kind::Pointer;
  graph::TensorId tensor = 0;
  sym::Expr value;

  bool operator==(const Argument&) const = default;
};

/// A kernel names no tensor and no symbol, so equal nests give equal kernels.
struct Kernel {
  tile::Module module;
  std::vector<Argument> arguments;  ///< One per parameter.
  sym::Expr programs;
  int num_warps = 0;
  /// With 32-bit indices, the kernel is right only while this and each Size fit in 32 bits.
  sym::Expr reach;
  int most_warps = 0;  ///< That would each still have work of their own.
};

fusion::Limits cpu_limits(int threads);
Kernel schedule_for_cpu(const graph::Graph& graph, const fusion::Nest& nest, int threads);

fusion::Limits gpu_limits();
/// The arguments do not depend on `wide`, which asks for 64-bit indices.
Kernel schedule_for_gpu(const graph::Graph& graph, const fusion::Nest& nest, bool wide);

}  // namespace tilefuse::schedule
