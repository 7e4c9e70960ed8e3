#pragma once

#include "cpu/context.h"

namespace tilefuse::cpu {

void emit_nest(Context& context, const Nest& nest);

}  // namespace tilefuse::cpu
