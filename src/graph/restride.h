#pragma once

#include <optional>

#include "graph/layout.h"

/// What it takes to move a tensor's elements to other places in memory.
namespace tilefuse::graph {

/// The view that reads from `to` what `view` reads from `from`, if strides can say that. `from` and
/// `to` have the same sizes.
std::optional<Layout> restride(const Layout& view, const Layout& from, const Layout& to);

}  // namespace tilefuse::graph
