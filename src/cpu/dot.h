#pragma once

#include "cpu/prefetch.h"

namespace tilefuse::cpu {

/// A Dot whose operands are in buffers.
void emit_dot(Context& context, const tile::Op& op, const std::vector<Forecast>& prefetches);

}  // namespace tilefuse::cpu
