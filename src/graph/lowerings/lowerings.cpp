#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {

const Registry& lowerings() {
  static const Registry all = [] {
    Registry registry;
    add_activations(registry);
    add_antialiasing(registry);
    add_arithmetic(registry);
    add_creation(registry);
    add_distances(registry);
    add_embedding_bag(registry);
    add_indexing(registry);
    add_library(registry);
    add_losses(registry);
    add_masks(registry);
    add_movement(registry);
    add_normalization(registry);
    add_padding(registry);
    add_pooling(registry);
    add_random(registry);
    add_reductions(registry);
    add_resampling(registry);
    add_scalars(registry);
    add_scatter(registry);
    add_search(registry);
    add_softmax(registry);
    add_special(registry);
    add_view_copies(registry);
    add_foreach(registry);  // Last, since it repeats the others.
    return registry;
  }();
  return all;
}

}  // namespace tilefuse::graph
