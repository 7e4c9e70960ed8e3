#pragma once

#include "fusion/nest.h"
#include "plan/program_builder.h"

namespace tilefuse::plan {

/// Whether a Matmul node is faster as a kernel of ours than as a call of the library.
bool generates_matmul(const graph::Graph& graph, const graph::Node& node, const Options& options);

/// Completes `step` as the launch of such a kernel, and adds it.
void add_generated_matmul(ProgramBuilder& builder, const graph::Node& node,
                          const fusion::Nest& nest, runtime::Step step);

}  // namespace tilefuse::plan
