#pragma once

#include "tile/ir.h"

namespace tilefuse::tile {

/// Checks types, attributes, terminators and that definitions precede uses. Throws InternalError.
void verify(const Module& module);

/// Checks the types and attributes of one op.
void verify(const Function& function, const Op& op);

}  // namespace tilefuse::tile
