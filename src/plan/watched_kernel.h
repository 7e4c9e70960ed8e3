#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "graph/graph.h"

/// Puts the NaN check into a user's kernel, so that it sees just the values that are stored.
namespace tilefuse::plan {

/// What the check must know of a kernel's stores.
struct Stores {
  std::string file;
  /// The operands that it adds to atomically, where finite terms can make an infinite sum.
  std::set<int> summed;
  /// The operands that it writes as another type, whose values the check does not see.
  std::set<int> recast;
  /// The operands in which a later store may replace an earlier one's values.
  std::set<int> rewritten;
};

/// Gives nothing if the kernel may write in a way that is not understood.
std::optional<Stores> stores_of(const graph::Node& launch);

/// The same launch, which also keeps `findings`. `positions` gives, for each operand that is to be
/// watched, its place among them. Lines are blamed only in `file`.
graph::Node with_watches(graph::Node launch, const graph::View& findings,
                         std::map<int, int> positions, std::string file, bool ignores_infinity);

}  // namespace tilefuse::plan
