#include "plan/generated_matmul.h"

#include "cpu/compile.h"
#include "fusion/matmul.h"
#include "plan/steps.h"
#include "schedule/matmul.h"

namespace tilefuse::plan {
namespace {

// What a launch counts as one element's work.
constexpr int64_t kProductsPerElement = 16;
// Reading an operand from memory takes as long as this many more rows or columns of the other.
constexpr int64_t kMemoryBoundSide = 4;

// PyTorch's BLAS is MKL on x86, which is tuned for Intel's processors only. SSE4a tells AMD's.
bool beats_library(const cpu::Target& target) { return target.has("sse4a") && target.has("avx2"); }

}  // namespace

bool generates_matmul(const graph::Graph& graph, const graph::Node& node, const Options& options) {
  const graph::View& result = node.result();
  return options.own_matmuls.value_or(beats_library(cpu::Target::host())) &&
         !options.schedules_for_gpu(graph.tensors[result.tensor].device) &&
         (result.layout.dtype == DType::F32 || result.layout.dtype == DType::F64) &&
         !node.operand(0).layout.is_empty() && !node.operand(1).layout.is_empty();
}

void add_generated_matmul(ProgramBuilder& builder, const graph::Node& node,
                          const fusion::Nest& nest, runtime::Step step) {
  const cpu::Target target = cpu::Target::host();
  const schedule::Kernel kernel = schedule::schedule_matmul(
      builder.graph(), node, nest,
      {target.vector_bytes(), target.vector_registers(), builder.options().threads});
  const sym::Expr products = nest.axes[fusion::kBatch].extent *
                             (nest.axes[fusion::kRow].extent + kMemoryBoundSide) *
                             (nest.axes[fusion::kColumn].extent + kMemoryBoundSide) *
                             (node.operand(0).layout.sizes.back() + kProductsPerElement);
  add_scheduled_launch(
      builder, [kernel](bool) { return kernel; }, nest.device,
      sym::floor_div(products, kProductsPerElement), std::move(step));
}

}  // namespace tilefuse::plan
