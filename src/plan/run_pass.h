#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "plan/options.h"
#include "splice/splice.h"

namespace tilefuse::plan {

/// Runs one step of the pipeline. It is timed, and a bug in it is reported under its name.
void run_pass(const Options& options, const std::string& name, const std::function<void()>& pass);

/// The same for a pass over the graph, which is then verified and shown to the observer.
void run_pass(const Options& options, const std::string& name, graph::Graph& graph,
              const std::function<void(graph::Graph&)>& pass);

/// The same for passes over the tasks.
void run_pass(const Options& options, const std::string& name, const graph::Graph& graph,
              const std::vector<fusion::Task>& tasks, const std::function<void()>& pass);
void run_pass(const Options& options, const std::string& name, const graph::Graph& graph,
              const std::vector<splice::Task>& tasks, const std::function<void()>& pass);

}  // namespace tilefuse::plan
