#include "package/layout.h"

#include <algorithm>

namespace tilefuse::package {

std::optional<Extent> extent_of(const runtime::Layout& layout) {
  constexpr __int128 kMostBytes = int64_t{1} << 56;
  if (std::ranges::any_of(layout.sizes, [](int64_t size) { return size < 0; })) return std::nullopt;
  if (std::ranges::count(layout.sizes, 0) > 0) return Extent{};
  const int width = size_of(layout.dtype);
  Extent extent{0, width};
  __int128 dense_bytes = width;
  for (size_t axis = 0; axis < layout.sizes.size(); ++axis) {
    dense_bytes *= layout.sizes[axis];
    if (dense_bytes > kMostBytes) return std::nullopt;
    const __int128 reach = __int128{layout.sizes[axis] - 1} * layout.strides[axis] * width;
    if (reach > kMostBytes || reach < -kMostBytes) return std::nullopt;
    (reach < 0 ? extent.begin : extent.end) += static_cast<int64_t>(reach);
  }
  return extent;
}

std::vector<int64_t> dense_strides(std::span<const int64_t> sizes, std::span<const int> order) {
  std::vector<int64_t> strides(sizes.size());
  uint64_t stride = 1;  // It may wrap, for sizes that `extent_of` refuses.
  for (size_t place = sizes.size(); place-- > 0;) {
    const size_t axis = order.empty() ? place : order[place];
    strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(sizes[axis], 1);
  }
  return strides;
}

bool has_strides(const runtime::Layout& layout, std::span<const int64_t> strides) {
  if (std::ranges::count(layout.sizes, 0) > 0) return true;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (layout.sizes[axis] != 1 && layout.strides[axis] != strides[axis]) return false;
  }
  return true;
}

}  // namespace tilefuse::package
