#pragma once

#include "symbolic/expr.h"

/// Python's indexing of one axis, for indices that are known only when the program runs.
namespace tilefuse::graph {

struct Element {
  sym::Expr position;
  sym::Expr is_inside;  ///< A truth value. The position means nothing where it is false.
};

struct Slice {
  sym::Expr first;
  sym::Expr count;
};

/// `x[index]`
Element select_from(const sym::Expr& length, const sym::Expr& index);
/// `x[start:end:step]`, for a positive step.
Slice slice_from(const sym::Expr& length, const sym::Expr& start, const sym::Expr& end,
                 const sym::Expr& step);

}  // namespace tilefuse::graph
