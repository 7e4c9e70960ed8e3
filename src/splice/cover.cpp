#include "splice/cover.h"

#include <algorithm>

#include "symbolic/analysis.h"

namespace tilefuse::splice {
namespace {

bool is_lane(const Axis& axis) { return axis.id >= kFirstLane && axis.id < kFirstCoordinate; }

Expr replace(const Expr& expr, int id, const Expr& value) {
  if (!sym::uses_index(expr, id)) return expr;
  return sym::substitute(expr,
                         [&](int i) { return i == id ? std::optional(value) : std::nullopt; });
}

/// How far `expr` moves with each step along the axis, if that is always the same.
std::optional<Expr> stride_along(const Expr& expr, const Axis& axis) {
  Expr stride = sym::linear_form(expr).stride_of(axis.index());
  if (sym::uses_index(expr - stride * axis.index(), axis.id)) return std::nullopt;
  return stride;
}

Expr points_of(const std::vector<Axis>& axes) {
  Expr points = 1;
  for (const Axis& axis : axes) points *= axis.extent;
  return points;
}

bool covers_symbolically(const Access& access, const Expr& first, const Expr& count,
                         Premises& premises) {
  const Chart chart(access);
  Exprs conditions;
  const auto box = box_of(access, chart, conditions);
  if (!box || !is_dense(chart(access.offset) - first, *box, conditions)) return false;
  conditions.push_back(sym::equal(points_of(*box), count));
  return premises.assume(conditions);
}

// Whether the lanes along this axis that pass the mask are a range, which a box can stand for.
bool is_box_axis(const Access& access, const Axis& lane, const std::vector<Axis>& others) {
  return stride_along(access.offset, lane) &&
         std::ranges::all_of(access.domain.conditions, [&](const Expr& condition) {
           const auto uses = [&](const Axis& axis) { return sym::uses_index(condition, axis.id); };
           const auto slope = stride_along(condition, lane);
           return !uses(lane) || (slope && slope->constant() && std::ranges::none_of(others, uses));
         });
}

// One box for each program and trip, and for each lane where a tile's lanes form no box.
Boxes boxes_of(const Access& access, const Expr& first) {
  Boxes boxes{.start = access.offset - first};
  std::vector<Axis> lanes;
  for (auto axis = access.domain.variables.rbegin(); axis != access.domain.variables.rend();
       ++axis) {
    if (axis->extent == 1) continue;
    (is_lane(*axis) && is_box_axis(access, *axis, lanes) ? lanes : boxes.loops).push_back(*axis);
  }
  std::ranges::reverse(boxes.loops);

  Exprs conditions = access.domain.conditions;
  for (const Axis& lane : lanes) {
    Expr begin = 0;
    Expr end = lane.extent;
    std::erase_if(conditions, [&](const Expr& condition) {
      const int64_t slope = stride_along(condition, lane)->offset();
      const Expr rest = condition - slope * lane.index();
      if (slope > 0) begin = sym::max(begin, sym::ceil_div(-rest, slope));
      if (slope < 0) end = sym::min(end, sym::floor_div(rest, -slope) + 1);
      return slope != 0;
    });
    boxes.strides.push_back(stride_along(access.offset, lane).value());
    boxes.counts.push_back(end - begin);
    boxes.start += boxes.strides.back() * (begin - lane.index());
  }
  if (lanes.empty()) boxes.strides = boxes.counts = {1};
  for (const Expr& condition : conditions) boxes.counts[0] *= sym::less_equal(0, condition);
  return boxes;
}

}  // namespace

Chart::Chart(const Access& access) {
  Expr offset = access.offset;
  for (const Expr& original : access.domain.conditions) {
    const Expr condition = (*this)(original);
    const Expr last = sym::linear_form(condition).base;
    const Expr moving = last - condition;
    const std::vector<Axis>& variables = access.domain.variables;
    const auto pivot = std::find_if(variables.rbegin(), variables.rend(),
                                    [&](const Axis& v) { return stride_along(moving, v) == 1; });
    if (pivot == variables.rend() || !sym::prove_less_equal(0, last - original)) continue;

    const Axis axis{kFirstCoordinate + static_cast<int>(coordinates_.size()), last + 1};
    const Expr replacement = axis.index() - (moving - pivot->index());
    const Expr changed = replace(offset, pivot->id, replacement);
    if (changed.size() > offset.size()) continue;
    offset = changed;
    coordinates_.push_back({axis, last - original});
    replacements_.emplace_back(pivot->id, replacement);
  }
}

Expr Chart::operator()(Expr expr) const {
  for (const auto& [id, value] : replacements_) expr = replace(expr, id, value);
  return expr;
}

std::optional<std::vector<Axis>> box_of(const Access& access, const Chart& chart,
                                        Exprs& conditions) {
  if (!access.domain.is_exact) return std::nullopt;
  for (const Expr& original : access.domain.conditions) {
    const Expr holds = sym::less_equal(0, original.has_index() ? chart(original) : original);
    if (holds.has_index()) return std::nullopt;
    conditions.push_back(holds);
  }
  // The variables in a coordinate must count it up from 0, at least to its end.
  std::vector<Axis> free = access.domain.variables;
  std::vector<Axis> box;
  for (const auto& [axis, value] : chart.coordinates()) {
    const auto rest = std::ranges::stable_partition(
        free, [&](const Axis& variable) { return !sym::uses_index(value, variable.id); });
    const std::vector<Axis> digits(rest.begin(), rest.end());
    free.erase(rest.begin(), rest.end());
    if (!is_dense(value, digits, conditions)) return std::nullopt;
    conditions.push_back(sym::less_equal(0, axis.extent));
    conditions.push_back(sym::less_equal(axis.extent, points_of(digits)));
    box.push_back(axis);
  }
  std::ranges::copy_if(free, std::back_inserter(box), [](const Axis& a) { return a.extent != 1; });
  return box;
}

bool is_dense(const Expr& offset, std::vector<Axis> axes, Exprs& conditions) {
  const sym::LinearForm form = sym::linear_form(offset);
  const auto stride_of = [&](const Axis& axis) { return form.stride_of(axis.index()); };
  std::ranges::stable_sort(axes, {}, [&](const Axis& axis) {
    return std::pair(stride_of(axis).hint(), axis.extent.hint());
  });
  Expr rest = offset;
  Expr reach = 1;
  for (const Axis& axis : axes) {
    rest = rest - stride_of(axis) * axis.index();
    const Expr follows = sym::equal(stride_of(axis), reach);
    conditions.push_back(follows.hint() != 0 ? follows : sym::equal(axis.extent, 1));
    reach *= axis.extent;
  }
  if (rest.has_index()) return false;
  conditions.push_back(sym::equal(rest, 0));
  return true;
}

bool covers(const std::vector<Access>& accesses, const Expr& first, const Expr& count,
            Premises& premises) {
  if (accesses.size() == 1 && covers_symbolically(accesses[0], first, count, premises)) return true;
  std::vector<Boxes> families;
  for (const Access& access : accesses) {
    if (!access.domain.is_exact) return false;
    families.push_back(boxes_of(access, first));
    // Going through the lanes is too slow for a Program to do.
    const std::vector<Axis>& loops = families.back().loops;
    const Expr trips = points_of(loops);
    if (trips.hint() > sym::kMostBoxes) return false;
    if (std::ranges::any_of(loops, is_lane) && !trips.constant()) return false;
  }
  return premises.assume_tiling(families, count);
}

double likely_traffic(const Access& access) {
  double elements = 1;
  for (const Axis& axis : access.domain.variables) {
    elements *= static_cast<double>(axis.extent.hint());
  }
  const Chart chart(access);
  for (const auto& [axis, value] : chart.coordinates()) {
    const auto reach = static_cast<double>(std::max<int64_t>(magnitude(value).hint(), 0) + 1);
    elements *= std::min(1.0, static_cast<double>(axis.extent.hint()) / reach);
  }
  return elements;
}

}  // namespace tilefuse::splice
