#include "graph/restride.h"

#include "symbolic/analysis.h"

namespace tilefuse::graph {

std::optional<Layout> restride(const Layout& view, const Layout& from, const Layout& to) {
  if (same_places(view, from)) return to;
  const auto element = locate(view, from);
  if (!element) return std::nullopt;
  const Expr offset = to.offset_of(*element);
  const sym::LinearForm form = sym::linear_form(offset);
  const Exprs index = sym::indices(view.sizes);
  Layout moved = view;
  moved.offset = form.base;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.sizes[axis] != 1) moved.strides[axis] = form.stride_of(index[axis]);
  }
  return moved.offset_of(index) == offset ? std::optional(moved) : std::nullopt;
}

}  // namespace tilefuse::graph
