#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "plan/program_builder.h"
#include "splice/splice.h"
#include "symbolic/tape_builder.h"

namespace tilefuse::plan {

/// What a compilation leaves behind for reports. Nothing is worked out until one is asked for.
struct Inspection {
  std::vector<std::pair<std::string, double>> seconds;  ///< Of each pass, in order.

  std::shared_ptr<const graph::Graph> graph;
  std::vector<splice::Task> tasks;
  std::vector<int> task_of_step;
  std::vector<PlannedLaunch> launches;
  sym::TapeBuilder tape;  ///< The Program's.

  void keep(std::shared_ptr<const graph::Graph> final_graph, std::vector<splice::Task> final_tasks,
            std::vector<int> tasks_by_step, const ProgramBuilder& builder) {
    graph = std::move(final_graph);
    tasks = std::move(final_tasks);
    task_of_step = std::move(tasks_by_step);
    launches = builder.launches();
    tape = builder.tape();
  }
  const splice::Task& task(int step) const { return tasks[task_of_step[step]]; }
};

}  // namespace tilefuse::plan
