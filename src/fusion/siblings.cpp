#include "fusion/siblings.h"

#include <algorithm>
#include <utility>

#include "fusion/merge.h"
#include "fusion/reindex.h"
#include "symbolic/analysis.h"

namespace tilefuse::fusion {
namespace {

constexpr size_t kMostStatements = 128;

// Whether it only computes new tensors, at places that depend on no data.
bool is_plain(const graph::Graph& graph, const Nest& nest) {
  return std::ranges::none_of(nest.body, [&](const Statement& statement) {
    const auto* store = statement.as<Store>();
    return statement.as<Resolve>() != nullptr || statement.as<Scan>() != nullptr ||
           (store != nullptr && graph.tensors[store->tensor].overwrites);
  });
}

// Whether the nest's loops are those of a sum of columns by bands: the band, the column and the row
// in the band. `rows` has the loops of a kernel that reduces the rows of the same matrix.
bool sums_bands_of(const Nest& nest, const Nest& rows) {
  if (nest.axes.size() != 3 || nest.axes[1].reduced || !nest.axes[2].reduced ||
      rows.axes.size() != 2 || rows.axes[0].reduced || !rows.axes[1].reduced) {
    return false;
  }
  const Expr& band = nest.axes[2].extent;
  return band.constant() && band.offset() > 0 && nest.axes[1].extent == rows.axes[1].extent &&
         nest.axes[0].extent == sym::ceil_div(rows.axes[0].extent, band);
}

// The nest over the loops of `rows`, with each store of a sum made a store that sums.
std::optional<Nest> by_rows(const Nest& sums, const Nest& rows) {
  const Expr band = sums.axes[2].extent;
  const Expr row = rows.axes[0].index();
  // The last band may reach past the last row. Such points are dropped, so they must add nothing.
  const Expr inside =
      sym::less(sums.axes[0].index() * band + sums.axes[2].index(), rows.axes[0].extent);
  const auto is_zero_outside = [&](const Statement& terms) {
    const auto* choose = terms.as<Choose>();
    const auto* other = choose ? sums.body[terms.operands[1]].as<Evaluate>() : nullptr;
    return inside == 1 || (other && choose->condition == inside && other->value.value == 0);
  };

  Nest nest{sums.device, rows.axes, {}, sums.spans, band};
  std::vector<int> positions;
  for (Statement statement : sums.body) {
    if (const auto* reduce = statement.as<Reduce>()) {
      const int terms = statement.operands[0];
      if (reduce->op != ScalarOp::Add || !is_zero_outside(sums.body[terms])) return std::nullopt;
      positions.push_back(positions[terms]);
      continue;
    }
    if (const auto* choose = statement.as<Choose>(); choose && choose->condition == inside) {
      positions.push_back(positions[statement.operands[0]]);
      continue;
    }
    if (auto* load = std::get_if<Load>(&statement.op); load && load->condition == inside) {
      load->condition = 1;
    }
    auto* store = std::get_if<Store>(&statement.op);
    for (int& operand : statement.operands) {
      const bool is_sum = sums.body[operand].as<Reduce>() != nullptr;
      if (store == nullptr ? is_sum : store->condition != 1 || (!is_sum && inside != 1)) {
        return std::nullopt;
      }
      if (store != nullptr) store->sums_band = is_sum;
      operand = positions[operand];
    }
    positions.push_back(static_cast<int>(nest.body.size()));
    nest.body.push_back(std::move(statement));
  }
  reindex(nest, {{sums.axes[0].id, sym::floor_div(row, band)},
                 {sums.axes[1].id, rows.axes[1].index()},
                 {sums.axes[2].id, sym::mod(row, band)}});
  return nest;
}

// A pointwise nest along one axis of this extent, past whose own end it does nothing.
Nest along_one_axis(Nest nest, const Expr& extent) {
  constexpr int kFlatId = 1 << 16;
  const Axis flat{kFlatId, extent};
  const Expr points = nest.extent(false);
  if (nest.axes.size() == 1 && points == extent) return nest;

  Exprs extents;
  for (const Axis& axis : nest.axes) extents.push_back(axis.extent);
  const Exprs digits = sym::unflatten(flat.index(), extents);
  IndexValues values;
  for (size_t i = 0; i < digits.size(); ++i) values[nest.axes[i].id] = digits[i];
  reindex(nest, values);
  const Expr inside = sym::less(flat.index(), points);
  for (Statement& statement : nest.body) {
    std::visit(
        [&]<typename Op>(Op& op) {
          if constexpr (std::is_same_v<Op, Apply>) {
            if (op.op == ScalarOp::Divisor) op.condition *= inside;
          } else if constexpr (requires { op.condition; } && !std::is_same_v<Op, Choose>) {
            if (op.condition != inside) op.condition *= inside;
          }
        },
        statement.op);
  }
  nest.axes = {flat};
  return nest;
}

}  // namespace

void merge_siblings(const graph::Graph& graph, std::vector<Task>& tasks) {
  merge_tasks(graph, tasks, [&](const Nest& first, const Nest& second) -> std::optional<Nest> {
    if (!is_plain(graph, first) || !is_plain(graph, second) ||
        first.body.size() + second.body.size() > kMostStatements) {
      return std::nullopt;
    }
    auto merged = merge_nests(first, second);
    if (!merged || !merged->shares || merged->forwards) return std::nullopt;
    return std::move(merged->nest);
  });
}

void merge_bands(const graph::Graph& graph, std::vector<Task>& tasks, const LimitsOf& limits_of) {
  const auto merge = [&](const Nest& first, const Nest& second) -> std::optional<Nest> {
    const bool rows_first = sums_bands_of(second, first);
    if (!rows_first && !sums_bands_of(first, second)) return std::nullopt;
    const Nest& rows = rows_first ? first : second;
    const auto length = rows.axes[1].extent.constant();
    if (!length || *length > limits_of(rows.device).banded_row || !is_plain(graph, first) ||
        !is_plain(graph, second)) {
      return std::nullopt;
    }
    const auto sums = by_rows(rows_first ? second : first, rows);
    if (!sums) return std::nullopt;
    auto merged = rows_first ? merge_nests(rows, *sums) : merge_nests(*sums, rows);
    if (!merged || !(merged->shares || merged->forwards)) return std::nullopt;
    return std::move(merged->nest);
  };
  // A kernel that has moved up to one sum may then go on to the sum before that.
  for (size_t before = 0; std::exchange(before, tasks.size()) != tasks.size();) {
    merge_tasks(graph, tasks, merge);
  }
}

void merge_small_kernels(const graph::Graph& graph, std::vector<Task>& tasks,
                         const LimitsOf& limits_of) {
  const auto points = [](const Nest& nest) { return nest.extent(false) * nest.extent(true); };
  // What is worked out from weights alone can often go to the very start, and takes no room there.
  const auto reach = [&](const Nest& nest) -> size_t {
    constexpr int64_t kTiny = 1 << 14;
    const int64_t count = points(nest).hint();
    return count > limits_of(nest.device).launch_work ? 0 : count > kTiny ? 12 : 256;
  };
  const auto merge = [&](const Nest& first, const Nest& second) -> std::optional<Nest> {
    // Every point steps through both bodies, though it may have nothing to do in one.
    const Expr most = sym::max(points(first), points(second));
    const auto statements = std::ssize(first.body) + std::ssize(second.body);
    if (most.hint() > limits_of(first.device).launch_work / statements ||
        statements > 2 * kMostStatements || has<Scan>(first) || has<Scan>(second) ||
        points(first).range().lo < 1 || points(second).range().lo < 1) {
      return std::nullopt;
    }
    const auto reduces = [](const Nest& nest) {
      return std::ranges::any_of(nest.axes, &Axis::reduced);
    };
    std::optional<Merged> merged;
    if (!reduces(first) && !reduces(second)) {
      merged = merge_nests(along_one_axis(first, most), along_one_axis(second, most));
    } else if (is_plain(graph, first) && is_plain(graph, second)) {
      merged = merge_nests(first, second);
    }
    if (!merged || merged->forwards) return std::nullopt;
    return std::move(merged->nest);
  };
  merge_tasks(graph, tasks, merge, reach);
}

}  // namespace tilefuse::fusion
