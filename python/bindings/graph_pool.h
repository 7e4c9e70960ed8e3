#pragma once

#include <memory>

#include "runtime/replay/lane.h"

namespace tilefuse::bindings {

/// A private pool of PyTorch's CUDA allocator, as a Lane::PoolMaker. It takes the GIL itself.
std::shared_ptr<runtime::GraphPool> make_graph_pool(Device device, void* stream);

}  // namespace tilefuse::bindings
