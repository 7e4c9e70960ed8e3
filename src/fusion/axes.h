#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "fusion/nest.h"

/// Reasoning about a box of loop axes, shared by groups as they grow and by finished nests.
namespace tilefuse::fusion {

/// Applies a rewrite to every expression that uses the axes.
using Rewrite = std::function<Expr(const Expr&)>;

/// If `expr` divides an axis by a factor of its extent, splits that axis in two so that the
/// division goes away, and returns the rewrite that all expressions over the axes then need.
std::optional<Rewrite> split_axis_for(const Expr& expr, std::vector<Axis>& axes, int& next_id);

/// The ids of the axes in `offset`, if as they run it takes each value from 0 up to `count` once.
std::optional<std::vector<int>> covering_axes(const Expr& offset, const Expr& count,
                                              const std::vector<Axis>& axes);

/// How far `offset` is likely to move with one step along an axis. Where it is not linear in the
/// axis, that is measured at the origin.
int64_t likely_stride(const Expr& offset, const Axis& axis);

}  // namespace tilefuse::fusion
