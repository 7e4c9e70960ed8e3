#pragma once

#include <map>
#include <vector>

#include "graph/graph.h"

namespace tilefuse::plan {

/// What is known of how a graph reads one of its inputs. The rest of the input may be memory that
/// nothing has written, such as the tail of a cache or an `out` argument.
struct InputReads {
  /// Each of their elements is read, and their layouts are known when a call begins.
  std::vector<graph::View> certain;
  /// Whether other elements may be read too: by index, under a mask, or by a user's kernel.
  bool may_read_more = false;
};

/// By tensor, for the inputs that are read at all.
std::map<graph::TensorId, InputReads> input_reads(const graph::Graph& graph);

}  // namespace tilefuse::plan
