#pragma once

#include "cpu/context.h"

namespace tilefuse::cpu {

/// A Trans that moves the innermost axis, from one buffer to another.
void emit_transposition(Context& context, const tile::Op& op);

}  // namespace tilefuse::cpu
