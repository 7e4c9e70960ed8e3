#pragma once

#include "cpu/context.h"

namespace tilefuse::cpu {

/// The value of a constant or an elementwise op, from scalars and vectors in any mix. It is safe on
/// any operands, since lanes past the end of a row hold anything.
Val compute(Context& context, const tile::Op& op, const Vals& operands);

}  // namespace tilefuse::cpu
