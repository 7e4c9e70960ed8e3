#pragma once

#include "cpu/prefetch.h"

namespace tilefuse::cpu {

void emit_nest(Context& context, const Nest& nest, const std::vector<Forecast>& prefetches);

}  // namespace tilefuse::cpu
