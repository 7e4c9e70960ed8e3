#pragma once

#include "cpu/context.h"

namespace tilefuse::cpu {

/// A Dot whose operands are in buffers.
void emit_dot(Context& context, const tile::Op& op);

}  // namespace tilefuse::cpu
