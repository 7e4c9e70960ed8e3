#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "plan/program_builder.h"
#include "schedule/schedule.h"
#include "splice/splice.h"

namespace tilefuse::plan {

/// Adds the step that runs each task. Variants that are made later hold on to the graph. Gives the
/// task of each step.
std::vector<int> add_steps(ProgramBuilder& builder,
                           const std::shared_ptr<const graph::Graph>& graph,
                           const std::vector<splice::Task>& tasks);

/// Such as "add_gelu". A user's kernel has its own name instead.
std::string step_name(const graph::Graph& graph, const fusion::Task& task);

/// Completes `step` as the launch of a kernel that is generated from `nest`, and adds it.
void add_generated_launch(ProgramBuilder& builder, const std::shared_ptr<const graph::Graph>& graph,
                          const fusion::Nest& nest, runtime::Step step);

/// Writes a kernel. Only a GPU's is ever asked for with `wide`, which means 64-bit indices.
using Schedule = std::function<schedule::Kernel(bool wide)>;

/// The same for any schedule. `work` is about how many elements the launch handles.
void add_scheduled_launch(ProgramBuilder& builder, const Schedule& schedule, Device device,
                          const sym::Expr& work, runtime::Step step);

/// Completes `step` as the launch of a node's UserKernel, as the user wrote it, and adds it.
void add_user_launch(ProgramBuilder& builder, const graph::Node& node, runtime::Step step);

/// The variant of a node's UserKernel that its first call will probably need.
runtime::VariantKey likely_key(const graph::Node& launch);

/// A job with the launch options of a user's kernel, and no code yet.
KernelJob job_like(const graph::KernelText& text, Device device);

}  // namespace tilefuse::plan
