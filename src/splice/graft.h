#pragma once

#include <set>

#include "splice/pointwise.h"

/// Each of these gives a kernel that does the work of two steps, in every config, or refuses.
/// `wanted` are the memories whose contents matter after both.
namespace tilefuse::splice {

/// The neighbour ran first. Loads of its results become its work, and a result that the kernel
/// overwrites is never computed. With `may_feed_dot`, a dot's loop may compute them many times.
Kernel with_prologue(Context& context, Kernel kernel, const Pointwise& neighbour,
                     const std::set<TensorId>& wanted, bool may_feed_dot = false);

/// The neighbour ran second. Its work is done on each value that the kernel stores.
Kernel with_epilogue(Context& context, Kernel kernel, const Pointwise& neighbour,
                     const std::set<TensorId>& wanted);

}  // namespace tilefuse::splice
