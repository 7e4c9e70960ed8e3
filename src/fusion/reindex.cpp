#include "fusion/reindex.h"

#include <algorithm>

#include "symbolic/analysis.h"

namespace tilefuse::fusion {

Expr reindex(const Expr& expr, const IndexValues& values) {
  return sym::recombine(sym::substitute(expr, [&](int id) {
    const auto found = values.find(id);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }));
}

void reindex(Nest& nest, const IndexValues& values) {
  for (Statement& statement : nest.body) {
    for_each_expr(statement, [&](Expr& expr) { expr = reindex(expr, values); });
  }
}

int unused_id(const Nest& nest) {
  int last = -1;
  for (const Axis& axis : nest.axes) last = std::max(last, axis.id);
  for (const Statement& statement : nest.body) {
    if (const auto* resolve = statement.as<Resolve>()) last = std::max(last, resolve->id);
  }
  return last + 1;
}

}  // namespace tilefuse::fusion
