#include "plan/merge_kernels.h"

#include <utility>

#include "fusion/siblings.h"
#include "fusion/updates.h"

namespace tilefuse::plan {

// No kernel moves past a user's, so each stretch between two of those is merged by itself.
void merge_kernels(const graph::Graph& graph, std::vector<splice::Task>& tasks,
                   const fusion::LimitsOf& limits_of) {
  std::vector<splice::Task> merged;
  std::vector<fusion::Task> stretch;
  const auto end_stretch = [&] {
    fusion::merge_updates(graph, stretch);
    fusion::merge_siblings(graph, stretch);
    fusion::merge_bands(graph, stretch, limits_of);
    fusion::merge_small_kernels(graph, stretch, limits_of);
    for (fusion::Task& task : stretch) merged.push_back({std::move(task)});
    stretch.clear();
  };
  for (splice::Task& task : tasks) {
    if (!std::holds_alternative<graph::UserKernel>(graph.nodes[task.work.node].op)) {
      stretch.push_back(std::move(task.work));
      continue;
    }
    end_stretch();
    merged.push_back(std::move(task));
  }
  end_stretch();
  tasks = std::move(merged);
}

}  // namespace tilefuse::plan
