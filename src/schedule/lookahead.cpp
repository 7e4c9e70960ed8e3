#include "schedule/lookahead.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>

#include "fusion/axes.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {
namespace {

using fusion::Axis;
using fusion::Statement;

// A smaller table stays in the second-level cache.
constexpr int64_t kLeastTableBytes = int64_t{1} << 20;
// Shorter rows would leave most of a prefetched line unused.
constexpr int64_t kLeastRowBytes = 32;
// So much on its way hides the latency of memory.
constexpr int64_t kBytesAhead = 4096;
// More would be gone from the cache before it is used.
constexpr int64_t kMostBytesAhead = int64_t{128} << 10;
// More would only compete for the same few buffers of cache misses.
constexpr size_t kMostLookaheads = 4;

int64_t likely(const sym::Expr& size) { return std::max<int64_t>(size.hint(), 1); }

class Finder {
 public:
  Finder(const fusion::Nest& nest, const CpuTiling& tiling)
      : nest_(nest), tiling_(tiling), needs_(fusion::dependencies(nest)) {}

  std::optional<Lookahead> find(int access) const {
    const Statement& statement = nest_.body[access];
    const sym::Expr* offset = offset_of(statement);
    const auto loops = std::views::reverse(tiling_.loops);
    const auto columns = std::ranges::find_if(loops, &Blocked::in_tile);
    if (offset == nullptr || columns == loops.end() ||
        sym::linear_form(*offset).stride_of(columns->axis.index()) != 1) {
      return {};
    }
    Lookahead ahead{access};
    std::set<int> axes;
    int64_t table = 0;
    for (const int need : needs_[access]) {
      const auto* resolve = nest_.body[need].as<fusion::Resolve>();
      if (resolve == nullptr || !sym::uses_index(*offset, resolve->id)) continue;
      if (!can_run_early(need, axes)) return {};
      ahead.lookups.push_back(need);
      const Axis rows{resolve->id, resolve->lookup.bound};
      table += likely(rows.extent) * fusion::likely_stride(*offset, rows);
    }
    int64_t bytes = length_of(*columns) * size_of(statement.dtype);
    if (table * size_of(statement.dtype) < kLeastTableBytes || bytes < kLeastRowBytes ||
        axes.contains(columns->axis.id)) {
      return {};
    }
    for (const Blocked& loop : tiling_.loops) {
      if (axes.contains(loop.axis.id)) bytes *= length_of(loop);
    }
    const std::optional<Blocked> next = first_to_change(axes);
    if (!next || bytes > kMostBytesAhead) return {};
    ahead.axis = next->axis;
    ahead.distance = (kBytesAhead + bytes - 1) / bytes * next->block;
    return ahead;
  }

 private:
  static int64_t length_of(const Blocked& loop) {
    return std::min(loop.axis.reduced ? INT64_MAX : loop.block, likely(loop.axis.extent));
  }

  /// Whether a Resolve's index is read from places that follow from the axes alone, which is safe
  /// at any point of the nest. Those axes are added to `axes`.
  bool can_run_early(int resolve, std::set<int>& axes) const {
    std::set<int> seen;
    for (std::vector<int> pending = needs_[resolve]; !pending.empty();) {
      const int i = pending.back();
      pending.pop_back();
      if (!seen.insert(i).second) continue;
      const Statement& statement = nest_.body[i];
      if (!statement.as<fusion::Load>() && !statement.as<fusion::Evaluate>() &&
          !statement.as<fusion::Apply>() && !statement.as<fusion::Choose>()) {
        return false;
      }
      fusion::for_each_expr(statement, [&](const sym::Expr& expr) {
        for (const Axis& axis : nest_.axes) {
          if (sym::uses_index(expr, axis.id)) axes.insert(axis.id);
        }
      });
      pending.insert(pending.end(), needs_[i].begin(), needs_[i].end());
    }
    return true;
  }

  /// Of these axes, the one that moves on soonest: in a program's loops, or else between programs.
  std::optional<Blocked> first_to_change(const std::set<int>& axes) const {
    for (const Axis& axis : std::views::reverse(tiling_.serial)) {
      if (axes.contains(axis.id)) return Blocked{axis};
    }
    for (const Blocked& loop : std::views::reverse(tiling_.loops)) {
      if (axes.contains(loop.axis.id) && loop.programs() != 1) return loop;
    }
    return {};
  }

  const fusion::Nest& nest_;
  const CpuTiling& tiling_;
  std::vector<std::vector<int>> needs_;
};

}  // namespace

std::vector<Lookahead> choose_lookaheads(const fusion::Nest& nest, const CpuTiling& tiling) {
  const Finder finder(nest, tiling);
  std::vector<Lookahead> found;
  for (int i = 0; i < nest.body.size() && found.size() < kMostLookaheads; ++i) {
    if (auto ahead = finder.find(i)) found.push_back(std::move(*ahead));
  }
  return found;
}

}  // namespace tilefuse::schedule
