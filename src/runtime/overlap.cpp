#include "runtime/overlap.h"

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tilefuse::runtime {
namespace {

uintptr_t address(const TensorInfo& tensor) { return reinterpret_cast<uintptr_t>(tensor.data); }

// The bytes from the first element's to the last's. Axes that step by a multiple of `period`, if
// there is one, are left out.
uintptr_t extent(const TensorInfo& tensor, uintptr_t period = 0) {
  const auto& [dtype, sizes, strides] = tensor.layout;
  const uintptr_t width = size_of(dtype);
  uintptr_t bytes = width;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return 0;
    const uintptr_t step = strides[axis] * width;
    if (period == 0 || step % period != 0) bytes += (sizes[axis] - 1) * step;
  }
  return tensor.data == nullptr ? 0 : bytes;
}

// Modulo the period, each tensor's addresses lie on an arc.
bool arcs_are_apart(const TensorInfo& a, const TensorInfo& b, uintptr_t period) {
  const uintptr_t gap = (address(b) % period + period - address(a) % period) % period;
  return extent(a, period) <= gap && gap + extent(b, period) <= period;
}

// False only if no byte belongs to an element of both.
bool may_overlap(const TensorInfo& a, const TensorInfo& b) {
  if (std::min(address(a) + extent(a), address(b) + extent(b)) <=
      std::max(address(a), address(b))) {
    return false;
  }
  for (const Layout* layout : {&a.layout, &b.layout}) {
    for (const int64_t stride : layout->strides) {
      if (stride > 0 && arcs_are_apart(a, b, stride * size_of(layout->dtype))) return false;
    }
  }
  return true;
}

}  // namespace

bool writes_are_apart(std::span<const Footprint> tensors) {
  struct Range {
    uintptr_t begin;
    uintptr_t end;
    const Footprint* owner;
  };
  std::vector<Range> ranges;
  ranges.reserve(tensors.size());
  for (const Footprint& each : tensors) {
    const uintptr_t begin = address(each.tensor);
    ranges.push_back({begin, begin + extent(each.tensor), &each});
  }
  std::ranges::sort(ranges, {}, &Range::begin);
  for (auto first = ranges.begin(); first != ranges.end(); ++first) {
    for (auto next = first + 1; next != ranges.end() && next->begin < first->end; ++next) {
      const Footprint& a = *first->owner;
      const Footprint& b = *next->owner;
      if ((a.written || b.written) && a.group != b.group && may_overlap(a.tensor, b.tensor)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace tilefuse::runtime
