#include "schedule/access_pattern.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "fusion/axes.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {
namespace {

using fusion::likely_stride;

// For each statement, whether it uses a looked-up index that changes along the axis.
std::vector<bool> jumps_along(const fusion::Nest& nest, const fusion::Axis& axis) {
  const std::vector<std::vector<int>> needs = fusion::dependencies(nest);
  std::vector<bool> changes(nest.body.size());
  std::vector<bool> jumps(nest.body.size());
  for (size_t i = 0; i < nest.body.size(); ++i) {
    fusion::for_each_expr(nest.body[i], [&](const sym::Expr& expr) {
      if (sym::uses_index(expr, axis.id)) changes[i] = true;
    });
    for (const int need : needs[i]) {
      if (!changes[need]) continue;
      changes[i] = true;
      if (nest.body[need].as<fusion::Resolve>() != nullptr) jumps[i] = true;
    }
    if (axis.reduced && nest.body[i].as<fusion::Reduce>() != nullptr) changes[i] = false;
  }
  return jumps;
}

}  // namespace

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

  const std::vector<bool> jumps_by_term = jumps_along(nest, term);
  const std::vector<bool> jumps_by_column = jumps_along(nest, column);
  int votes = 0;
  for (size_t i = 0; i < nest.body.size(); ++i) {
    const sym::Expr* offset = offset_of(nest.body[i]);
    if (offset == nullptr) continue;
    const bool picks_rows = jumps_by_term[i] && !jumps_by_column[i];
    const int64_t across = likely_stride(*offset, column);
    const int64_t along = picks_rows ? INT64_MAX : likely_stride(*offset, term);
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

bool looks_up_along(const fusion::Nest& nest, const fusion::Axis& axis) {
  return std::ranges::count(jumps_along(nest, axis), true) > 0;
}

std::optional<size_t> axis_sharing_lookups(const fusion::Nest& nest) {
  const auto columns = inner_parallel_axis(nest);
  if (!columns || !looks_up_along(nest, nest.axes[*columns])) return std::nullopt;
  for (size_t i = *columns; i-- > 0;) {
    if (!looks_up_along(nest, nest.axes[i])) return i;
  }
  return std::nullopt;
}

}  // namespace tilefuse::schedule
