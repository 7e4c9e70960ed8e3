#pragma once

#include <optional>

#include "fusion/nest.h"

/// How a nest walks memory, which is what both targets choose their tiles by.
namespace tilefuse::schedule {

/// The position of the last axis that is not reduced, if there is one.
std::optional<size_t> inner_parallel_axis(const fusion::Nest& nest);

/// Whether neighbouring results, not neighbouring terms, are what a reduction finds side by side.
bool reduces_across_columns(const fusion::Nest& nest);

/// In a nest with no reduction, an outer axis along which an access is contiguous while it strides
/// along the innermost.
std::optional<size_t> transposed_axis(const fusion::Nest& nest);

/// Whether an index that is looked up changes along the axis.
bool looks_up_along(const fusion::Nest& nest, const fusion::Axis& axis);

/// If looked-up indices change along the inner parallel axis, the nearest axis outside it along
/// which they all stay the same, such as the channels of an image that is resampled.
std::optional<size_t> axis_sharing_lookups(const fusion::Nest& nest);

}  // namespace tilefuse::schedule
