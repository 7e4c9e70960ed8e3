#pragma once

#include "fusion/contraction.h"
#include "fusion/nest.h"
#include "graph/lower.h"
#include "plan/program_builder.h"

namespace tilefuse::plan {

/// Whether a matmul or a convolution is faster as a kernel of ours than as a call of the library.
bool generates_matmul(const graph::Graph& graph, const fusion::Contraction& product,
                      const Options& options);

/// Whether a node that is generated is to be timed against the library, on this processor and at
/// its sizes, when it first runs.
bool races_library(const graph::Node& node, const Options& options);

/// How wide the panels should be into which such a kernel's weights are packed ahead, or 0 if they
/// are better left as they are.
int64_t panel_width(const fusion::Contraction& product, const Options& options);

/// Completes `step` as the launch of such a kernel, and adds it.
void add_generated_matmul(ProgramBuilder& builder, const fusion::Contraction& product,
                          const fusion::Nest& nest, runtime::Step step);

/// Adds `step` as a kernel of ours, if the node is an attention and that is the faster way. Returns
/// whether it did.
bool add_generated_attention(ProgramBuilder& builder,
                             const std::shared_ptr<const graph::Graph>& graph,
                             const graph::Node& node, const runtime::Step& step);

/// For a package, tells which matmuls and library calls can stay as they are. Else it is empty.
graph::CanStay runs_without_library(const Options& options);

/// Whether a convolution of planar volumes is worth turning channels-last, so that it is generated.
bool generates_if_channels_last(const graph::Graph& graph, const graph::Node& convolution,
                                const Options& options);

}  // namespace tilefuse::plan
