#pragma once

#include <functional>
#include <span>

#include "runtime/frame.h"
#include "support/progress.h"

namespace tilefuse::runtime {

/// Times `run(config)` for each candidate on the call's own data, and gives the fastest. It leaves
/// the buffers as it found them, even if a trial throws.
int tune(const Launch& launch, std::span<const int> candidates, const std::function<void(int)>& run,
         Frame& frame, const Progress& progress);

}  // namespace tilefuse::runtime
