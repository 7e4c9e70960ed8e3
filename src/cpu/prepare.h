#pragma once

#include "tile/ir.h"

namespace tilefuse::cpu {

/// Rewrites a module into the form that planning expects, or throws a UserError that names what a
/// CPU cannot run. Afterwards:
/// - a loop that only moves a tile of pointers or offsets carries one number instead;
/// - a load or a store that is dense along some axis has it last, where that pays;
/// - a Dot's operands and result are all F32, all F64 or all I32;
/// - each tile handed to or yielded from a region is a value of its own, used for nothing else;
/// - every op has an effect or a use.
tile::Module prepare(tile::Module module);

}  // namespace tilefuse::cpu
