#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/source.h"
#include "plan/input_reads.h"
#include "plan/program_builder.h"
#include "splice/splice.h"

/// The option `nan_check`. It edits the tasks once all else is decided, so the kernels that are
/// checked are fused as they would be without it.
namespace tilefuse::plan {

/// A runtime::Watch, before it has slots and buffers.
struct PlannedWatch {
  runtime::Watch watch;
  int task = -1;
  graph::Layout layout;
  graph::TensorId findings = 0;
};

/// Has each kernel check what it stores, and adds kernels that check inputs and what libraries
/// write. They read the graph's memory only where something has written it.
std::vector<PlannedWatch> add_nan_checks(const graph::source::Graph& source, graph::Graph& graph,
                                         std::vector<splice::Task>& tasks,
                                         const std::map<graph::TensorId, InputReads>& reads,
                                         NanCheck check);

/// To be called after the last step is added.
void add_watches(ProgramBuilder& builder, const std::vector<PlannedWatch>& planned,
                 const std::vector<int>& task_of_step);

}  // namespace tilefuse::plan
