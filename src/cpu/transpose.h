#pragma once

#include "cpu/context.h"

namespace tilefuse::cpu {

/// Transposes the square whose rows are these vectors. Their number is a power of two.
Vals transpose_square(Vals rows);

/// A Trans that moves the innermost axis, from one buffer to another.
void emit_transposition(Context& context, const tile::Op& op);

}  // namespace tilefuse::cpu
