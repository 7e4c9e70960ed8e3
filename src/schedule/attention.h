#pragma once

#include "fusion/attention.h"
#include "schedule/matmul.h"

namespace tilefuse::schedule {

/// The whole of an attention as one kernel for a CPU.
Kernel schedule_attention(const graph::Graph& graph, const fusion::Attention& attention,
                          const Processor& processor);
Kernel schedule_attention_backward(const graph::Graph& graph,
                                   const fusion::AttentionBackward& backward,
                                   const Processor& processor);

}  // namespace tilefuse::schedule
