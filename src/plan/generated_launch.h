#pragma once

#include <functional>
#include <memory>

#include "plan/program_builder.h"
#include "schedule/schedule.h"

namespace tilefuse::plan {

/// Completes `step` as the launch of a kernel that is generated from `nest`, and adds it.
void add_generated_launch(ProgramBuilder& builder, const std::shared_ptr<const graph::Graph>& graph,
                          const fusion::Nest& nest, runtime::Step step);

/// Writes a kernel. Only a GPU's is ever asked for with `wide`, which means 64-bit indices.
using Schedule = std::function<schedule::Kernel(bool wide)>;

/// The same for any schedule. `work` is about how many elements the launch handles.
void add_scheduled_launch(ProgramBuilder& builder, const Schedule& schedule, Device device,
                          const sym::Expr& work, runtime::Step step);

}  // namespace tilefuse::plan
