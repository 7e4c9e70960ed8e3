#pragma once

#include <optional>

#include "graph/call.h"

namespace tilefuse::graph {

/// Indexing with one mask and nothing else, as in `x[:, mask]`.
struct MaskIndex {
  Val mask;
  int axis = 0;  ///< The first that it indexes.

  static std::optional<MaskIndex> of(const Arg& indices);

  /// The selected elements, which have these sizes. One of them gets its value here.
  Val read(const Val& x, const Exprs& sizes) const;
  /// `x` with the values in place of the selected elements, or added to them.
  Val write(const Val& x, Val values, bool accumulates) const;
};

}  // namespace tilefuse::graph
