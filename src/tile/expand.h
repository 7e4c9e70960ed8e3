#pragma once

#include "tile/ir.h"

namespace tilefuse::tile {

/// Leaves one function, whose regions each have one block.
void structure_control(Module& module);

/// Rewrites the ops that few kernels have into common ones, and removes dead code.
///
/// Afterwards the module has one function, each region has one block, and there is no Call,
/// Branch, CondBranch, MapElementwise, DotScaled, ApproxDivF, CeilDivSI, AtomicLoad, AtomicStore,
/// AtomicPoll, GridDependencyWait or GridDependencyLaunch. Throws a UserError for what cannot be
/// rewritten, such as recursion.
void expand_rare_ops(Module& module);

}  // namespace tilefuse::tile
