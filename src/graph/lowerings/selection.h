#pragma once

#include <vector>

#include "graph/call.h"

/// How tensors of indices pick elements, for reading and for writing.
namespace tilefuse::graph {

/// What eager makes of an index outside 0, 1, ..., length - 1.
enum class IndexRule : uint8_t {
  Wraps,  ///< A negative one counts from the end. Any other is an IndexError.
  IndexError,
  RuntimeError,
};

Indexer indexer(const Val& indices, const Val& x, int axis, IndexRule rule);

/// The loop's own index, with lookup 0 in the place of one axis.
LookupMap replacing(int axis);

/// What `x[indices]` selects, by NumPy's rules: the broadcast shape of the index tensors takes the
/// place of the axes that they index, or comes first if those axes are not adjacent.
struct Selection {
  Exprs sizes;
  std::vector<Indexer> indexers;
  LookupMap at;
};

Selection select_by(const Val& x, const Arg& indices);

}  // namespace tilefuse::graph
