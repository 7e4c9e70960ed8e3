#pragma once

#include "cpu/analysis.h"

namespace tilefuse::cpu {

/// About how many instructions a lazy op takes per vector, not counting its operands.
int cost_of(const Analysis& analysis, const tile::Op& op);

/// Whether the op is of a kind that builds addresses and masks. Those are worth more as formulas,
/// which show strides and ranges, than as buffers.
bool is_addressing(const Analysis& analysis, const tile::Op& op);

}  // namespace tilefuse::cpu
