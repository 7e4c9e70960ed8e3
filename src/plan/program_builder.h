#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/graph.h"
#include "plan/kernel_compiler.h"
#include "plan/options.h"
#include "runtime/program.h"
#include "symbolic/tape_builder.h"

namespace tilefuse::plan {

/// A Launch step's source, and the variants that are compiled ahead of the first call.
struct PlannedLaunch {
  int step = 0;
  std::shared_ptr<LaunchSource> source;
  std::vector<std::pair<int, runtime::VariantKey>> expected;  ///< Each with its config.
};

/// Turns the graph's tensors and expressions into a Program's buffers and slots. A buffer lives
/// from the first step that asks for it to the last, where "the step" is the next one to be added.
class ProgramBuilder {
 public:
  ProgramBuilder(const graph::Graph& graph, const Options& options);

  const graph::Graph& graph() const { return graph_; }
  const Options& options() const { return options_; }

  runtime::Slot slot(const sym::Expr& expr) { return tape_.slot(expr); }
  const sym::TapeBuilder& tape() const { return tape_; }
  runtime::ScalarRef scalar(const graph::Scalar& scalar);
  /// Tensors that overwrite one another share a buffer.
  runtime::BufferId buffer(graph::TensorId tensor);
  runtime::TensorRef tensor(const graph::View& view);
  /// A value that the host will see.
  runtime::Operand operand(const graph::Value& value);
  /// A value that the host provides.
  runtime::Binding binding(const graph::Value& value, runtime::Storage storage);

  /// The steps that are added from now on run only where this holds.
  void set_condition(sym::Expr condition) { condition_ = std::move(condition); }
  void add_tiling(sym::Tiling tiling, const sym::Exprs& inputs, const sym::Expr& symbol);

  /// The steps that are added from now on are one way of a Choice, which `is_first` begins.
  void begin_way(const std::string& label, const sym::Expr& open, const sym::Expr& size,
                 bool is_first, bool is_timed);
  /// Does nothing outside a Choice.
  void end_choice();
  bool is_in_choice() const { return in_choice_; }

  int step_count() const { return static_cast<int>(program_.steps.size()); }
  void add_step(runtime::Step step);
  /// Adds a step whose action is a Launch.
  void add_launch(runtime::Step step, PlannedLaunch launch);
  const std::vector<PlannedLaunch>& launches() const { return launches_; }

  void add_watch(runtime::Watch watch) { program_.watches.push_back(std::move(watch)); }

  /// The Program, without kernels.
  runtime::Program finish();

 private:
  const graph::Graph& graph_;
  const Options& options_;
  runtime::Program program_;
  sym::TapeBuilder tape_;
  std::vector<std::optional<runtime::BufferId>> buffers_;  // By tensor.
  std::vector<PlannedLaunch> launches_;
  sym::Expr condition_ = 1;
  bool in_choice_ = false;
  sym::Exprs used_if_;  // By buffer.
};

}  // namespace tilefuse::plan
