#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/host.h"

namespace tilefuse::package {

/// The bytes that a tensor's elements lie between, counted from its first element.
struct Extent {
  int64_t begin = 0;  ///< Below 0 if a stride is.
  int64_t end = 0;
};

/// Gives nothing for a negative size, or for more bytes than any machine has.
std::optional<Extent> extent_of(const runtime::Layout& layout);

/// Strides that leave no gaps, with the axes nested in `order`, outermost first, or else in order.
std::vector<int64_t> dense_strides(std::span<const int64_t> sizes, std::span<const int> order = {});

/// Whether the strides of `layout` put each element where `strides` do.
bool has_strides(const runtime::Layout& layout, std::span<const int64_t> strides);

}  // namespace tilefuse::package
