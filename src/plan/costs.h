#pragma once

#include "splice/splice.h"

namespace tilefuse::plan {

/// The least work that a task must do, whatever its kernel then does.
struct Cost {
  /// Each element that it reads or writes counts once. A user's kernel counts its whole arguments.
  sym::Expr bytes;
  /// The multiplications and additions of a matmul, a convolution or an attention. Else 0.
  sym::Expr flops;
  DType dtype = DType::F32;  ///< Of what is multiplied.
};

Cost cost_of(const graph::Graph& graph, const splice::Task& task);

}  // namespace tilefuse::plan
