#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {

const Registry& lowerings() {
  static const Registry all = [] {
    Registry registry;
    add_activations(registry);
    add_arithmetic(registry);
    add_creation(registry);
    add_indexing(registry);
    add_library(registry);
    add_movement(registry);
    add_normalization(registry);
    add_reductions(registry);
    add_scalars(registry);
    return registry;
  }();
  return all;
}

}  // namespace tilefuse::graph
