#pragma once

#include "fusion/attention.h"
#include "schedule/schedule.h"

namespace tilefuse::schedule {

/// Whether its heads have a type and a length that tiles in registers can hold.
bool fits_gpu_kernel(const fusion::Attention& attention);

/// The whole of an attention as one kernel for a GPU. `wide` is as for `schedule_for_gpu`.
Kernel schedule_gpu_attention(const graph::Graph& graph, const fusion::Attention& attention,
                              bool wide);

}  // namespace tilefuse::schedule
