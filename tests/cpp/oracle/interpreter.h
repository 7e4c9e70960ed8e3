#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "tile/ir.h"

/// A plain interpreter of the tile IR, written to be evidently right.
namespace tilefuse::oracle {

/// Runs every program of `grid` in order, on real memory. `args` is as for CpuKernel::launch. A
/// failed Assert throws a UserError.
///
/// Each op rounds once, from double precision. Reductions, scans and dots go through their
/// elements in order. Where TTIR leaves a result open, it is chosen so:
/// - Poison is zero, and so is a masked lane that has no `other`.
/// - Dividing an integer by zero gives zero, and the remainder is the dividend.
/// - A shift by the width or more shifts every bit out.
/// - A float that does not fit an integer saturates, and NaN gives zero.
/// - A conversion to an 8-bit float saturates.
///
/// DotScaled, AtomicPoll, Print and Opaque are not implemented.
void interpret(const tile::Module& module, std::span<const uint64_t> args,
               std::array<int64_t, 3> grid = {1, 1, 1});

}  // namespace tilefuse::oracle
