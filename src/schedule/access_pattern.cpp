#include "schedule/access_pattern.h"

#include "fusion/axes.h"

namespace tilefuse::schedule {

using fusion::likely_stride;

std::optional<size_t> inner_parallel_axis(const fusion::Nest& nest) {
  for (size_t i = nest.axes.size(); i-- > 0;) {
    if (!nest.axes[i].reduced) return i;
  }
  return std::nullopt;
}

bool reduces_across_columns(const fusion::Nest& nest) {
  const auto columns = inner_parallel_axis(nest);
  if (!columns || !nest.axes.back().reduced) return false;
  const fusion::Axis& column = nest.axes[*columns];
  const fusion::Axis& term = nest.axes.back();
  // A handful of terms, as in a pooling window, would leave most of a vector idle.
  constexpr int64_t kFewTerms = 8;
  if (term.extent.hint() < kFewTerms && column.extent.hint() > term.extent.hint()) return true;

  int votes = 0;
  for (const fusion::Statement& statement : nest.body) {
    const sym::Expr* offset = offset_of(statement);
    if (offset == nullptr) continue;
    const int64_t across = likely_stride(*offset, column);
    const int64_t along = likely_stride(*offset, term);
    if (across != 0 && along != 0) votes += across < along ? 1 : -1;
  }
  return votes > 0;
}

std::optional<size_t> transposed_axis(const fusion::Nest& nest) {
  // Shorter strides share cache lines anyway.
  constexpr int64_t kLongStride = 8;
  if (nest.axes.empty() || nest.axes.back().reduced) return std::nullopt;
  for (const fusion::Statement& statement : nest.body) {
    const sym::Expr* offset = offset_of(statement);
    if (offset == nullptr || likely_stride(*offset, nest.axes.back()) < kLongStride) continue;
    for (size_t i = 0; i + 1 < nest.axes.size(); ++i) {
      if (likely_stride(*offset, nest.axes[i]) == 1 && nest.axes[i].extent.hint() >= kLongStride) {
        return i;
      }
    }
  }
  return std::nullopt;
}

}  // namespace tilefuse::schedule
