#pragma once

#include <map>
#include <vector>

#include "plan/options.h"
#include "splice/splice.h"

/// Decides which fusions the runtime is to check against their parts.
namespace tilefuse::plan {

/// What compiling has shown of a kernel.
enum class Strain : uint8_t {
  SharedMemory,  ///< It needs more than every GPU has.
  Spills,
};

/// By the node of the task.
using Strains = std::map<int, Strain>;

/// Whether the Program may leave anything for the runtime to decide by timing.
bool may_time(const Options& options);

/// The tasks, each followed by the other ways to do its work that may have to run. The graph gains
/// the tensors that those need.
std::vector<splice::Task> with_other_ways(graph::Graph& graph, std::vector<splice::Task> tasks,
                                          const Strains& strains, const Options& options);

/// The strains of the launches for which every config has one, and another way could be taken.
Strains strains_of(const runtime::Program& program, const std::vector<splice::Task>& tasks,
                   const std::vector<int>& task_of_step, const Options& options);

}  // namespace tilefuse::plan
