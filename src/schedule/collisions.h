#pragma once

#include <vector>

#include "fusion/nest.h"

namespace tilefuse::schedule {

/// The axes along which two points may write the same element, through a scatter that combines or
/// that looks its places up. Points that differ on any other axis write different elements.
std::vector<fusion::Axis> colliding_axes(const graph::Graph& graph, const fusion::Nest& nest);

}  // namespace tilefuse::schedule
