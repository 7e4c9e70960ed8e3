#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "fusion/nest.h"
#include "graph/graph.h"

namespace tilefuse::fusion {

/// What fusion needs to know of the kernels that a target's schedule builds.
struct Limits {
  /// How many programs it takes to keep the device busy.
  int64_t programs = 1;
  /// The least that is worth giving to one program of a reduction, in elements.
  int64_t program_work = 1;
  /// How many neighbouring results a program needs, where they are what is contiguous in memory.
  int64_t columns = 1;
  /// The same for a reduction of at least `large_work` elements, which come from main memory.
  int64_t large_columns = 1;
  int64_t large_work = INT64_MAX;
  /// The longest row that a program can reduce while it also sums the columns of a band of rows.
  int64_t banded_row = 0;
  /// How many bands of long rows it takes to keep the device busy.
  int64_t bands = 1;
  /// How many statements the device runs, over all points, in the time that a launch takes.
  int64_t launch_work = 0;
  /// If it is not 0, kernels need rows of at least so many elements to fill their vectors.
  int64_t lanes = 0;
};

using LimitsOf = std::function<Limits(Device)>;

/// Rewrites work on rows that are too short for vectors, so that it can run across several.
void lengthen_short_rows(graph::Graph& graph, const LimitsOf& limits_of);

/// Rewrites each reduction that has too few results to fill the device as two in a row.
void split_reductions(graph::Graph& graph, const LimitsOf& limits_of);

/// One thing to run: a generated kernel, or a node that is not a Loop.
struct Task {
  int node = 0;  ///< For a kernel, the last node in it.
  std::optional<Nest> nest;
  std::vector<int> sources;  ///< The source calls that it computes, in order.
  std::string refusal = {};  ///< For a kernel, why those that read its last node do not compute it.

  // How it could be taken apart again.
  std::vector<int> nodes = {};   ///< Of a kernel that `fuse` made, in order.
  std::vector<Task> parts = {};  ///< Of one that was made of other tasks, in order.

  /// Notes that it does the work of `other` too.
  void add_sources(const Task& other);
};

/// Groups the graph's loops into kernels. The tasks are in the order in which they run.
std::vector<Task> fuse(const graph::Graph& graph);

}  // namespace tilefuse::fusion
