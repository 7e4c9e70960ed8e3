#include "schedule/collisions.h"

#include <algorithm>

#include "symbolic/analysis.h"

namespace tilefuse::schedule {
namespace {

using fusion::Nest;
using fusion::Statement;
using sym::Expr;

bool may_collide(const graph::Graph& graph, const Nest& nest, const fusion::Store& store) {
  // A lookup along an axis of length 1 leaves no trace in the offset.
  const bool updates = graph.tensors[store.tensor].overwrites.has_value();
  return store.combine || std::ranges::any_of(nest.body, [&](const Statement& statement) {
           const auto* resolve = statement.as<fusion::Resolve>();
           return resolve != nullptr &&
                  (resolve->id < 0 ? updates : sym::uses_index(store.offset, resolve->id));
         });
}

// The variables whose values can be told from the offset, as digits can from a number.
sym::Exprs digits_of(const Expr& offset) {
  std::vector<sym::LinearForm::Part> parts = sym::linear_form(offset).parts;
  std::ranges::stable_sort(parts, {}, [](const auto& part) { return part.stride.hint(); });
  sym::Exprs digits;
  Expr below = 0;
  for (const auto& [variable, stride] : parts) {
    if (!sym::prove_less_equal(0, variable) || !sym::prove_less_equal(0, stride)) return {};
    // Where this cannot be proved, the variable blurs into those below it.
    if (sym::prove_less(below, stride)) {
      digits.push_back(variable);
    } else {
      digits.clear();
    }
    below += variable * stride;
  }
  return digits;
}

}  // namespace

std::vector<fusion::Axis> colliding_axes(const graph::Graph& graph, const Nest& nest) {
  const bool folds = std::ranges::any_of(nest.body, [](const Statement& statement) {
    return statement.as<fusion::Reduce>() != nullptr || statement.as<fusion::Scan>() != nullptr;
  });
  for (const Statement& statement : nest.body) {
    const auto* store = statement.as<fusion::Store>();
    if (store == nullptr || !may_collide(graph, nest, *store)) continue;
    const sym::Exprs digits = digits_of(store->offset);
    std::vector<fusion::Axis> axes = nest.axes;
    // A fold needs its axes whole. Fusion gives none to a scatter that combines.
    std::erase_if(axes, [&](const fusion::Axis& axis) {
      return (folds && axis.reduced) || std::ranges::count(digits, axis.index()) > 0;
    });
    return axes;
  }
  return {};
}

}  // namespace tilefuse::schedule
