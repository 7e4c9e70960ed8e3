#include <algorithm>

#include "fusion/axes.h"
#include "fusion/nest.h"
#include "fusion/reindex.h"
#include "symbolic/analysis.h"

namespace tilefuse::fusion {
namespace {

void rewrite(Nest& nest, const Rewrite& change) {
  for (Statement& statement : nest.body) {
    for_each_expr(statement, [&](Expr& expr) { expr = change(expr); });
  }
}

Exprs all_exprs(const Nest& nest) {
  Exprs exprs;
  for (const Statement& statement : nest.body) {
    for_each_expr(statement, [&](const Expr& expr) {
      if (expr.has_index()) exprs.push_back(expr);
    });
  }
  return exprs;
}

bool split_once(Nest& nest, int& next_id) {
  return std::ranges::any_of(all_exprs(nest), [&](const Expr& expr) {
    const auto change = split_axis_for(expr, nest.axes, next_id);
    if (change) rewrite(nest, *change);
    return change.has_value();
  });
}

// Each access votes on each pair of axes that it moves along. A store counts for more, because a
// scattered write costs more than a scattered read.
void order_axes(Nest& nest) {
  const size_t count = nest.axes.size();
  std::vector<int> outside(count * count);
  for (const Statement& statement : nest.body) {
    const Expr* offset = offset_of(statement);
    if (offset == nullptr) continue;
    std::vector<int64_t> strides;
    strides.reserve(count);
    for (const Axis& axis : nest.axes) strides.push_back(likely_stride(*offset, axis));
    for (size_t a = 0; a < count; ++a) {
      for (size_t b = 0; b < count; ++b) {
        if (strides[b] == 0 || strides[a] <= strides[b]) continue;
        outside[a * count + b] += statement.as<Store>() != nullptr ? 3 : 2;
      }
    }
  }
  // Votes need not be transitive, so this is an insertion sort and not std::sort.
  std::vector<size_t> order;
  for (size_t a = 0; a < count; ++a) {
    const auto place = std::ranges::find_if(order, [&](size_t b) {
      if (nest.axes[a].reduced != nest.axes[b].reduced) return nest.axes[b].reduced;
      return outside[a * count + b] > outside[b * count + a];
    });
    order.insert(place, a);
  }
  std::vector<Axis> axes;
  axes.reserve(count);
  for (const size_t a : order) axes.push_back(nest.axes[a]);
  nest.axes = std::move(axes);
}

// Whether `expr` uses two axes only through outer * inner.extent + inner.
bool runs_as_one(const Expr& expr, const Axis& outer, const Axis& inner) {
  const sym::LinearForm form = sym::linear_form(expr);
  if (form.stride_of(outer.index()) != form.stride_of(inner.index()) * inner.extent) return false;
  return std::ranges::all_of(form.parts, [&](const sym::LinearForm::Part& part) {
    return part.variable == outer.index() || part.variable == inner.index() ||
           !(sym::uses_index(part.variable, outer.id) || sym::uses_index(part.variable, inner.id));
  });
}

void join_axes(Nest& nest, int& next_id) {
  for (size_t i = nest.axes.size(); i-- > 1;) {
    const Axis outer = nest.axes[i - 1];
    const Axis inner = nest.axes[i];
    if (outer.reduced != inner.reduced ||
        !std::ranges::all_of(all_exprs(nest),
                             [&](const Expr& expr) { return runs_as_one(expr, outer, inner); })) {
      continue;
    }
    const Axis joined{next_id++, outer.extent * inner.extent, inner.reduced};
    nest.axes[i - 1] = joined;
    nest.axes.erase(nest.axes.begin() + static_cast<ptrdiff_t>(i));
    rewrite(nest, [&](const Expr& expr) {
      return sym::substitute(expr, [&](int id) -> std::optional<Expr> {
        if (id == inner.id) return joined.index();
        return id == outer.id ? std::optional<Expr>(0) : std::nullopt;
      });
    });
  }
}

}  // namespace

void simplify_loops(Nest& nest) {
  int next_id = unused_id(nest);
  // A scan's axis has an order, and stays as it is.
  const bool scans = std::ranges::any_of(nest.body, &Statement::as<Scan>);
  while (!scans && split_once(nest, next_id)) {
  }
  order_axes(nest);
  join_axes(nest, next_id);
}

}  // namespace tilefuse::fusion
