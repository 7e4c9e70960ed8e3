#include "plan/generated_matmul.h"

#include "cpu/compile.h"
#include "graph/convolution.h"
#include "plan/choices.h"
#include "plan/generated_launch.h"
#include "schedule/attention.h"
#include "schedule/gpu_attention.h"
#include "schedule/matmul.h"

namespace tilefuse::plan {
namespace {

// What a launch counts as one element's work.
constexpr int64_t kProductsPerElement = 16;
// Reading an operand from memory takes as long as this many more rows or columns of the other.
constexpr int64_t kMemoryBoundSide = 4;
// Patches beyond this are no longer in any cache when they are read.
constexpr int64_t kMostPatchBytes = int64_t{8} << 20;

// Our kernels' speed is known only with AVX2 or more.
bool has_fast_kernels(const Options& options) { return options.cpu_target.has("avx2"); }

// Where it may round float32, the library uses AMX, and outruns any kernel of vectors.
bool library_uses_amx(DType dtype, Float32Math math, const cpu::Target& target) {
  return dtype == DType::F32 && math != Float32Math::Exact &&
         target.has(math == Float32Math::Bf16 ? "amx-bf16" : "amx-fp16");
}

bool matches_library(DType dtype, Float32Math math, const Options& options) {
  return has_fast_kernels(options) && !library_uses_amx(dtype, math, options.cpu_target);
}

bool matches_library(const fusion::Contraction& product, const Options& options) {
  return matches_library(product.result.layout.dtype,
                         product.is_convolution ? options.convolution_math : options.matmul_math,
                         options);
}

schedule::Processor processor_of(const Options& options) {
  const cpu::Target& target = options.cpu_target;
  return {target.vector_bytes(), target.vector_registers(), options.threads};
}

bool generates(const graph::Graph& graph, const graph::View& result, const Options& options,
               bool is_worthwhile) {
  return options.own_matmuls.value_or(is_worthwhile) &&
         !options.schedules_for_gpu(graph.tensors[result.tensor].device) &&
         (result.layout.dtype == DType::F32 || result.layout.dtype == DType::F64);
}

bool generates_for_cpu(const graph::Graph& graph, const fusion::Attention& attention,
                       const Options& options) {
  return generates(graph, attention.result, options, has_fast_kernels(options));
}

// On a GPU, the library's attention is the better one wherever there is a library.
bool generates_for_gpu(const graph::Graph& graph, const fusion::Attention& attention,
                       const Options& options) {
  return options.standalone && attention.sizes_agree == 1 &&
         options.schedules_for_gpu(graph.tensors[attention.result.tensor].device) &&
         schedule::fits_gpu_kernel(attention);
}

// Each matrix of a batch goes through all the filters, where the library rearranges them once and
// then takes several images together. The costs are in positions of the filter.
bool has_many_small_images(const fusion::Contraction& product) {
  constexpr int64_t kPassOverFilters = 12;
  constexpr int64_t kRearranging = 64;
  constexpr int64_t kPositionsForEachSavedByFusion = 10;
  if (!product.is_convolution) return false;
  const sym::Exprs& sizes = product.result.layout.sizes;
  const int64_t images = sizes[0].hint();
  const int64_t positions = images * sizes[product.filters_are_rows ? 2 : 1].hint();
  return images * kPassOverFilters > kRearranging + positions / kPositionsForEachSavedByFusion;
}

// PyTorch keeps a single small volume with a small filter from oneDNN, and is slow without it.
bool library_is_slow_for_volume(const graph::Node& convolution) {
  constexpr int64_t kMostRows = 20480;
  constexpr int64_t kMostTaps = 3;
  const sym::Exprs& image = convolution.operand(0).layout.sizes;
  const sym::Exprs& filter = convolution.operand(1).layout.sizes;
  return image[0].hint() == 1 && (image[1] * image[2] * image[3]).hint() <= kMostRows &&
         std::min(filter[3].hint(), filter[4].hint()) <= kMostTaps;
}

sym::Expr work_of(const sym::Expr& batch, const sym::Expr& rows, const sym::Expr& columns,
                  const sym::Expr& depth) {
  return sym::floor_div(batch * (rows + kMemoryBoundSide) * (columns + kMemoryBoundSide) *
                            (depth + kProductsPerElement),
                        kProductsPerElement);
}

sym::Expr work_of(const fusion::Attention& attention, int products) {
  const sym::Exprs& sizes = attention.query.layout.sizes;
  return work_of(sizes[0] * sizes[1], sizes[2], attention.key.layout.sizes[2], products * sizes[3]);
}

void add_launch(ProgramBuilder& builder, schedule::Kernel kernel, const sym::Expr& work,
                runtime::Step step) {
  add_scheduled_launch(
      builder, [kernel = std::move(kernel)](bool) { return kernel; }, Device{}, work,
      std::move(step));
}

}  // namespace

bool generates_matmul(const graph::Graph& graph, const fusion::Contraction& product,
                      const Options& options) {
  const bool is_raced = !product.is_convolution && may_time(options);
  const bool is_fast = matches_library(product, options) && !has_many_small_images(product);
  return generates(graph, product.result, options, is_fast || is_raced) &&
         !product.rows.view.layout.is_empty() && !product.columns.view.layout.is_empty() &&
         schedule::likely_patch_bytes(product, processor_of(options)) <= kMostPatchBytes;
}

bool generates_if_channels_last(const graph::Graph& graph, const graph::Node& convolution,
                                const Options& options) {
  const graph::View& result = convolution.result();
  return result.layout.rank() == 5 && is_dense_convolution(convolution) &&
         !fusion::contraction_of(convolution) &&
         generates(graph, result, options,
                   matches_library(result.layout.dtype, options.convolution_math, options) &&
                       library_is_slow_for_volume(convolution));
}

bool races_library(const graph::Node& node, const Options& options) {
  const auto product = fusion::contraction_of(node);
  // PyTorch's BLAS is MKL on x86, which is tuned for Intel's processors only.
  const bool ours_wins = options.cpu_target.is_amd() && has_fast_kernels(options);
  return product && !product->is_convolution && product->columns.panel == 0 && may_time(options) &&
         !options.own_matmuls && (options.benchmark_fusion || !ours_wins);
}

int64_t panel_width(const fusion::Contraction& product, const Options& options) {
  // One row reads any layout at the speed of memory, so a copy would only take up space.
  if (product.rows.view.layout.sizes[1] == 1) return 0;
  // Packed weights would rule the library out.
  if (!options.own_matmuls.value_or(matches_library(product, options))) return 0;
  return schedule::panel_width(product, processor_of(options));
}

void add_generated_matmul(ProgramBuilder& builder, const fusion::Contraction& product,
                          const fusion::Nest& nest, runtime::Step step) {
  const sym::Exprs& sizes = product.result.layout.sizes;
  add_launch(
      builder,
      schedule::schedule_matmul(builder.graph(), product, nest, processor_of(builder.options())),
      work_of(sizes[0], sizes[1], sizes[2], product.rows.view.layout.sizes[2]), std::move(step));
}

bool add_generated_attention(ProgramBuilder& builder,
                             const std::shared_ptr<const graph::Graph>& graph,
                             const graph::Node& node, const runtime::Step& step) {
  const schedule::Processor processor = processor_of(builder.options());
  if (const auto backward = fusion::attention_backward_of(node)) {
    if (!generates_for_cpu(builder.graph(), backward->forward, builder.options())) return false;
    add_launch(builder,
               schedule::schedule_attention_backward(builder.graph(), *backward, processor),
               work_of(backward->forward, /*products=*/5), step);
    return true;
  }
  const auto attention = fusion::attention_of(node);
  if (attention && generates_for_gpu(builder.graph(), *attention, builder.options())) {
    const Schedule schedule = [graph, attention](bool wide) {
      return schedule::schedule_gpu_attention(*graph, *attention, wide);
    };
    add_scheduled_launch(builder, schedule,
                         builder.graph().tensors[attention->result.tensor].device,
                         attention->result.layout.numel(), step);
    return true;
  }
  if (!attention || !generates_for_cpu(builder.graph(), *attention, builder.options()))
    return false;
  add_launch(builder, schedule::schedule_attention(builder.graph(), *attention, processor),
             work_of(*attention, /*products=*/2), step);
  return true;
}

graph::CanStay runs_without_library(const Options& options) {
  if (!options.standalone) return {};
  return [&options](const graph::Graph& graph, const graph::Node& node) {
    if (const auto attention = fusion::attention_of(node)) {
      return generates_for_cpu(graph, *attention, options) ||
             generates_for_gpu(graph, *attention, options);
    }
    const auto product = fusion::contraction_of(node);
    if (!product) return false;
    if (std::holds_alternative<graph::Matmul>(node.op) &&
        options.schedules_for_gpu(graph.tensors[product->result.tensor].device)) {
      return product->alpha != 0 && !product->rows.view.layout.is_empty();  // cuBLASLt takes it.
    }
    return generates_matmul(graph, *product, options);
  };
}

}  // namespace tilefuse::plan
