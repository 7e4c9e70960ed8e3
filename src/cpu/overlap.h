#pragma once

#include "cpu/context.h"

namespace tilefuse::cpu {

/// Emits a nest's overlap checks. True if its stores cannot disturb its other accesses.
Val test_overlaps(Context& context, const Nest& nest);

}  // namespace tilefuse::cpu
