#pragma once

#include <optional>
#include <vector>

#include "fusion/nest.h"
#include "splice/kernel.h"

namespace tilefuse::splice {

/// Work that can be done one point at a time, in any order: what a kernel can take in.
struct Pointwise {
  /// The arithmetic of an elementwise user's kernel, for which a Nest has no statements.
  struct Borrowed {
    Kernel kernel;
    int config = 0;
    /// Values of its function, each with the statement that gives it.
    std::vector<std::pair<tile::Value, int>> inputs;
    /// The ops to copy, by their positions in its only block.
    std::vector<size_t> ops;
    /// Values of its function, each with the statement that is a placeholder for it.
    std::vector<std::pair<tile::Value, int>> outputs;

    const Kernel::Body& body() const { return kernel.bodies[config]; }
  };

  fusion::Nest nest;  ///< It reduces nothing, and its stores come last.
  std::optional<Borrowed> borrowed;

  /// Whether it checks its data, so that no point may be left out.
  bool may_raise() const;
  /// The arithmetic of one point, in additions.
  int cost() const;
};

/// Each of these refuses what is not pointwise.
Pointwise pointwise_of(const fusion::Nest& nest);
Pointwise pointwise_of(Context& context, Kernel kernel);

}  // namespace tilefuse::splice
