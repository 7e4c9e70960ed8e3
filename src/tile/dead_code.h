#pragma once

#include "tile/ir.h"

namespace tilefuse::tile {

/// Whether the op must run even if nothing uses its results, not counting the ops in its regions.
bool has_effect(const Op& op);

/// Removes the ops that no effect depends on, and the results of For and If that nothing needs.
/// Parameters stay.
void remove_dead_code(Function& function);

/// The same in every function. Functions that the kernel never reaches go too.
void remove_dead_code(Module& module);

}  // namespace tilefuse::tile
