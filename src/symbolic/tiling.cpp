// Write a multiset of integers as the polynomial with a term x^k for each member k. An axis of a
// box contributes the factor (1 - x^(count * stride)) / (1 - x^stride). With the denominators
// cleared, a box is just its corners, with alternating signs, and two multisets are equal exactly
// if their corners cancel.

#include "symbolic/tiling.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

namespace tilefuse::sym {
namespace {

constexpr size_t kMostStrides = 6;
// With these, no corner overflows.
constexpr int64_t kLargestCount = int64_t{1} << 20;
constexpr int64_t kLargestStride = int64_t{1} << 38;
constexpr int64_t kLargestStart = int64_t{1} << 60;

bool is_within(int64_t value, int64_t limit) { return value >= -limit && value <= limit; }

class Corners {
 public:
  Corners(const Tiling& tiling, std::span<const int64_t> inputs)
      : tiling_(tiling), values_(tiling.tape.size()) {
    for (size_t i = 0; i < inputs.size(); ++i) values_[tiling.inputs[i]] = inputs[i];
    evaluate(tiling.tape, values_);
  }

  bool cancel() {
    std::vector<std::vector<size_t>> places;
    for (const Tiling::Boxes& boxes : tiling_.families) {
      const auto found = place_axes(boxes);
      if (!found) return false;
      places.push_back(*found);
    }
    const int64_t size = values_[tiling_.size];
    if (size < 0 || size > kLargestStart) return false;
    counts_.assign(strides_.size(), 1);
    counts_[0] = size;
    add(0, -1, 0);
    for (size_t i = 0; i < places.size(); ++i) {
      if (!visit(tiling_.families[i], places[i], 0)) return false;
    }
    return weights_.empty();
  }

 private:
  /// For each axis, an entry of `strides_` that is its own.
  std::optional<std::vector<size_t>> place_axes(const Tiling::Boxes& boxes) {
    std::vector<size_t> places;
    for (const Tiling::Axis& axis : boxes.axes) {
      if (!is_within(values_[axis.stride], kLargestStride)) return std::nullopt;
      // An axis that stands still may only have one element, and then any stride will do.
      const int64_t stride = std::max<int64_t>(std::abs(values_[axis.stride]), 1);
      size_t place = 0;
      while (place < strides_.size() &&
             (strides_[place] != stride || std::ranges::count(places, place) > 0)) {
        ++place;
      }
      if (place == strides_.size()) strides_.push_back(stride);
      places.push_back(place);
    }
    return strides_.size() <= kMostStrides ? std::optional(places) : std::nullopt;
  }

  bool visit(const Tiling::Boxes& boxes, const std::vector<size_t>& places, size_t depth) {
    if (depth == boxes.loops.size()) return add_box(boxes, places);
    const auto [counter, extent] = boxes.loops[depth];
    for (int64_t i = 0, end = values_[extent]; i < end; ++i) {
      values_[counter] = i;
      if (++trips_ > 2 * kMostBoxes || !visit(boxes, places, depth + 1)) return false;
    }
    return true;
  }

  bool add_box(const Tiling::Boxes& boxes, const std::vector<size_t>& places) {
    evaluate(tiling_.tape, values_);
    if (std::ranges::any_of(boxes.axes, [&](auto axis) { return values_[axis.count] <= 0; })) {
      return true;
    }
    int64_t start = values_[boxes.start];
    if (!is_within(start, kLargestStart)) return false;
    std::ranges::fill(counts_, 1);
    for (size_t i = 0; i < places.size(); ++i) {
      const int64_t stride = values_[boxes.axes[i].stride];
      const int64_t count = values_[boxes.axes[i].count];
      if (count > kLargestCount || (stride == 0 && count > 1)) return false;
      if (stride < 0) start += stride * (count - 1);
      counts_[places[i]] = count;
    }
    add(start, 1, 0);
    return true;
  }

  void add(int64_t corner, int64_t sign, size_t axis) {
    if (axis < strides_.size()) {
      add(corner, sign, axis + 1);
      add(corner + counts_[axis] * strides_[axis], -sign, axis + 1);
    } else {
      const int64_t weight = weights_[corner] += sign;
      if (weight == 0) weights_.erase(corner);
    }
  }

  const Tiling& tiling_;
  std::vector<int64_t> values_;
  std::vector<int64_t> strides_{1};
  std::vector<int64_t> counts_;  // Of the box in hand, by stride.
  std::unordered_map<int64_t, int64_t> weights_;
  int64_t trips_ = 0;
};

}  // namespace

bool is_exact(const Tiling& tiling, std::span<const int64_t> inputs) {
  return Corners(tiling, inputs).cancel();
}

}  // namespace tilefuse::sym
