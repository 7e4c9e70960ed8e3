#pragma once

#include "fusion/contraction.h"
#include "fusion/nest.h"
#include "plan/program_builder.h"

namespace tilefuse::plan {

/// Whether a matmul or a convolution is faster as a kernel of ours than as a call of the library.
bool generates_matmul(const graph::Graph& graph, const fusion::Contraction& product,
                      const Options& options);

/// Completes `step` as the launch of such a kernel, and adds it.
void add_generated_matmul(ProgramBuilder& builder, const fusion::Contraction& product,
                          const fusion::Nest& nest, runtime::Step step);

/// Adds `step` as a kernel of ours, if the node is an attention and that is the faster way. Returns
/// whether it did.
bool add_generated_attention(ProgramBuilder& builder, const graph::Node& node,
                             const runtime::Step& step);

}  // namespace tilefuse::plan
