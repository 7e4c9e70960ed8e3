#pragma once

#include "plan/program_builder.h"

namespace tilefuse::plan {

/// Completes `step` as the launch of a node's UserKernel, as the user wrote it, and adds it.
void add_user_launch(ProgramBuilder& builder, const graph::Node& node, runtime::Step step);

/// The variant of a node's UserKernel that its first call will probably need.
runtime::VariantKey likely_key(const graph::Node& launch);

}  // namespace tilefuse::plan
