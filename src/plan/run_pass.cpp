#include "plan/run_pass.h"

#include <chrono>
#include <optional>
#include <variant>

#include "plan/inspection.h"
#include "plan/steps.h"
#include "support/error.h"
#include "support/progress.h"

namespace tilefuse::plan {
namespace {

std::string describe(const graph::Graph& graph, const fusion::Task& task,
                     const sym::Expr& enabled) {
  std::vector<std::string> ops;
  ops.reserve(task.sources.size());
  for (const int source : task.sources) ops.push_back(graph.source_ops[source]);
  return cat("task ", step_name(graph, task), enabled == 1 ? "" : cat(" if ", enabled), ": ",
             join(ops), '\n', task.nest ? cat(*task.nest) : "", '\n');
}

}  // namespace

void run_pass(const Options& options, const std::string& name, const std::function<void()>& pass) {
  const auto blame = [&](const std::string& message) {
    throw InternalError(cat("in the pass '", name, "': ", message));
  };
  const auto unexpected = [&](const std::exception& error) {
    blame(cat("this is a bug in Tilefuse: ", error.what()));
  };
  Progress::stop_if_asked();
  const auto start = std::chrono::steady_clock::now();
  try {
    pass();
  } catch (const InternalError& error) {
    blame(error.what());
  } catch (const std::logic_error& error) {
    unexpected(error);
  } catch (const std::bad_variant_access& error) {
    unexpected(error);
  } catch (const std::bad_optional_access& error) {
    unexpected(error);
  }
  if (options.inspection == nullptr) return;
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  options.inspection->seconds.emplace_back(name, taken.count());
}

void run_pass(const Options& options, const std::string& name, graph::Graph& graph,
              const std::function<void(graph::Graph&)>& pass) {
  run_pass(options, name, [&] {
    pass(graph);
    graph::verify(graph);
  });
  if (options.observe) options.observe(name, cat(graph));
}

void run_pass(const Options& options, const std::string& name, const graph::Graph& graph,
              const std::vector<fusion::Task>& tasks, const std::function<void()>& pass) {
  run_pass(options, name, pass);
  if (!options.observe) return;
  std::string text;
  for (const fusion::Task& task : tasks) text += describe(graph, task, 1);
  options.observe(name, text);
}

void run_pass(const Options& options, const std::string& name, const graph::Graph& graph,
              const std::vector<splice::Task>& tasks, const std::function<void()>& pass) {
  run_pass(options, name, pass);
  if (!options.observe) return;
  std::string text;
  for (const splice::Task& task : tasks) text += describe(graph, task.work, task.enabled);
  options.observe(name, text);
}

}  // namespace tilefuse::plan
