#pragma once

#include <memory>
#include <vector>

#include "plan/program_builder.h"
#include "splice/splice.h"

namespace tilefuse::plan {

/// Adds the step that runs each task. Variants that are made later hold on to the graph. Gives the
/// task of each step.
std::vector<int> add_steps(ProgramBuilder& builder,
                           const std::shared_ptr<const graph::Graph>& graph,
                           const std::vector<splice::Task>& tasks);

/// Such as "add_gelu". A user's kernel has its own name instead.
std::string step_name(const graph::Graph& graph, const fusion::Task& task);

}  // namespace tilefuse::plan
