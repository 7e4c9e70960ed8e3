#pragma once

#include <functional>
#include <vector>

#include "fusion/contraction.h"
#include "fusion/fuse.h"

namespace tilefuse::fusion {

/// The axes of a matmul's nest, by position and by id.
enum MatmulAxis : uint8_t { kBatch, kRow, kColumn };

/// Gives a nest to each contraction that `is_generated`: what is done with each element of the
/// product. Its first statement, a Load, stands for that element.
///
/// The nest scales the product and adds the addend. If the first task to read the result is a
/// pointwise kernel over the same elements, the matmul takes that task's place and its work too.
void fuse_matmuls(const graph::Graph& graph, std::vector<Task>& tasks,
                  const std::function<bool(const Contraction&)>& is_generated);

}  // namespace tilefuse::fusion
