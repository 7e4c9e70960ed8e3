#pragma once

#include "graph/graph.h"

namespace tilefuse::graph {

/// A key for a map, equal only for equal views. It stays so if more is appended to it.
inline Exprs key_of(const View& view) {
  const Layout& layout = view.layout;
  Exprs key{view.tensor, static_cast<int>(layout.dtype), layout.rank(), layout.offset};
  key.insert(key.end(), layout.sizes.begin(), layout.sizes.end());
  key.insert(key.end(), layout.strides.begin(), layout.strides.end());
  return key;
}

}  // namespace tilefuse::graph
