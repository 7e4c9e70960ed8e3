#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/graph.h"

/// The passes for a graph whose weights do not change from call to call. `weights` are positions
/// among its inputs. The graph's own constants count as weights too.
namespace tilefuse::graph {

/// For each tensor, whether it is the same in every call and stays so while the graph runs.
///
/// It moves the nodes that make those to the front, so that any other node may use any of them.
std::vector<bool> hoist_constants(Graph& graph, const std::vector<int>& weights);

/// Moves batch norm into the weights and the bias of the convolution or matmul before it.
void fold_batch_norms(Graph& graph, const std::vector<int>& weights);

/// Makes one matmul of those that multiply the same matrix by different weights. `may_merge` is
/// given a matmul, and whether any generated kernel reads its result.
void merge_matmuls(Graph& graph, const std::vector<int>& weights,
                   const std::function<bool(const Node&, bool)>& may_merge);

/// Packs the weights of each matmul of two matrices, and of each channels-last 2-D convolution, to
/// which `panel_of` gives a width other than 0. They gain an axis: panel x depth x column, where a
/// filter's depth is down x across x channel. Only a generated kernel can run the node after that.
void pack_weights(Graph& graph, const std::vector<int>& weights,
                  const std::function<int64_t(const Node&)>& panel_of);

/// Takes out what is the same in every call, if there is any, as a graph with the same inputs and
/// constants. Its outputs become further inputs of `graph`. Both drop the weights that they do not
/// read, and the new one drops all other inputs.
std::optional<Graph> split_off_constants(Graph& graph, const std::vector<int>& weights);

}  // namespace tilefuse::graph
