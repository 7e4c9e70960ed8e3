#pragma once

#include <map>
#include <optional>
#include <string>

#include "graph/graph.h"

/// Puts the NaN check into a user's kernel, so that it sees just the values that are stored.
namespace tilefuse::plan {

/// The file of the kernel's stores, or nothing if the kernel cannot be understood in full.
std::optional<std::string> file_of_watchable(const graph::Node& launch);

/// The same launch, which also keeps `findings`. `positions` gives, for each operand that is to be
/// watched, its place among them. Lines are blamed only in `file`.
graph::Node with_watches(graph::Node launch, const graph::View& findings,
                         std::map<int, int> positions, std::string file, bool ignores_infinity);

}  // namespace tilefuse::plan
