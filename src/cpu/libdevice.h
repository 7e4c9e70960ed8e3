#pragma once

#include "cpu/context.h"

namespace tilefuse::cpu {

/// An Extern op. Throws a UserError if a CPU has no such function.
Val call_libdevice(Context& context, const tile::Op& op, const Vals& operands);

}  // namespace tilefuse::cpu
