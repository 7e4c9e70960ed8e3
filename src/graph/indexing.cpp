#include "graph/indexing.h"

#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {

Element select_from(const Expr& length, const Expr& index) {
  return {from_start(index, length),
          sym::less_equal(-length, index) * sym::less_equal(index, length - 1)};
}

Slice slice_from(const Expr& length, const Expr& start, const Expr& end, const Expr& step) {
  const auto clamped = [&](const Expr& index) {
    // An end is often the largest int64_t, to which nothing can be added.
    const Expr position = from_start(sym::min(index, length), length);
    return sym::min(sym::max(position, 0), length);
  };
  const Expr first = clamped(start);
  return {first, sym::floor_div(sym::max(clamped(end) - first, 0) - 1, step) + 1};
}

}  // namespace tilefuse::graph
