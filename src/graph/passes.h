#pragma once

#include <functional>

#include "graph/graph.h"

namespace tilefuse::graph {

/// Drops the nodes whose results nobody can see.
void remove_dead_nodes(Graph& graph);

/// Where library calls read tensors that are computed alike, such as each layer's attention mask,
/// has them all read the first. Other repeats stay, since fusion makes most of them free.
void share_library_operands(Graph& graph);

/// Gives attention the heads of its key and value once each, where it was given a copy that repeats
/// them for the query's.
void share_attention_heads(Graph& graph);

/// Starts each collective as early as its operands allow, and waits for it as late as its result
/// does.
void overlap_collectives(Graph& graph);

/// Drops each copy of a whole tensor where the original can serve in its place. Above all, an
/// update of a copy becomes an update in place once nothing needs the old contents.
void elide_copies(Graph& graph);

/// Where a large tensor is added to a scatter of few terms into zeros, updates only those elements.
/// The result is the same to the last bit.
void add_sparse_sums_in_place(Graph& graph);

/// Gives channels-last operands and results to each convolution, forward or backward, that
/// `prefers` them, and keeps that layout in the generated kernels between convolutions.
void use_channels_last(Graph& graph, const std::function<bool(const Node&)>& prefers);

/// Where a convolution that `gains` by it has too few channels to fill a vector, gives it a copy of
/// its image in which each row of the window is one pixel's channels.
void unfold_thin_images(Graph& graph, const std::function<bool(const Node&)>& gains);

/// Leaves the bias of each convolution that `gains` by it to the generated kernel that follows.
void detach_convolution_biases(Graph& graph, const std::function<bool(const Node&)>& gains);

}  // namespace tilefuse::graph
