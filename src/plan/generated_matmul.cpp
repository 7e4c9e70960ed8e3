#include "plan/generated_matmul.h"

#include "cpu/compile.h"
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

// PyTorch's BLAS is MKL on x86, which is tuned for Intel's processors only.
bool beats_library(const cpu::Target& target) { return target.is_amd() && target.has("avx2"); }

schedule::Processor processor_of(const Options& options) {
  const cpu::Target& target = options.cpu_target;
  return {target.vector_bytes(), target.vector_registers(), options.threads};
}

/// `wins_anyway` is for a kernel that may run where ours are not known to be the faster ones.
bool can_generate(const graph::Graph& graph, const graph::View& result, const Options& options,
                  bool wins_anyway = false) {
  return options.own_matmuls.value_or(beats_library(options.cpu_target) || wins_anyway) &&
         !options.schedules_for_gpu(graph.tensors[result.tensor].device) &&
         (result.layout.dtype == DType::F32 || result.layout.dtype == DType::F64);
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
  // The library packs weights again in every call.
  const bool is_prepared =
      options.frozen && options.cpu_target.has("avx2") && !product.columns.patches;
  const bool is_raced = !product.is_convolution && may_time(options);
  return can_generate(graph, product.result, options, is_prepared || is_raced) &&
         options.own_matmuls.value_or(!has_many_small_images(product)) &&
         !product.rows.view.layout.is_empty() && !product.columns.view.layout.is_empty() &&
         schedule::likely_patch_bytes(product, processor_of(options)) <= kMostPatchBytes;
}

bool generates_if_channels_last(const graph::Graph& graph, const graph::Node& convolution,
                                const Options& options) {
  return convolution.result().layout.rank() == 5 && fusion::is_dense_convolution(convolution) &&
         !fusion::contraction_of(convolution) &&
         can_generate(graph, convolution.result(), options) &&
         options.own_matmuls.value_or(library_is_slow_for_volume(convolution));
}

bool races_library(const graph::Node& node, const Options& options) {
  const auto product = fusion::contraction_of(node);
  return product && !product->is_convolution && product->columns.panel == 0 && may_time(options) &&
         !options.own_matmuls && (options.benchmark_fusion || !beats_library(options.cpu_target));
}

int64_t panel_width(const fusion::Contraction& product, const Options& options) {
  // One row reads any layout at the speed of memory, so a copy would only take up space.
  if (product.rows.view.layout.sizes[1] == 1) return 0;
  // Packed weights would rule the library out, and our speed is known only with AVX2 or more.
  if (!options.own_matmuls.value_or(options.cpu_target.has("avx2"))) return 0;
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
    if (!can_generate(builder.graph(), backward->forward.result, builder.options())) return false;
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
  if (!attention || !can_generate(builder.graph(), attention->result, builder.options()))
    return false;
  add_launch(builder, schedule::schedule_attention(builder.graph(), *attention, processor),
             work_of(*attention, /*products=*/2), step);
  return true;
}

graph::CanStay runs_without_library(const Options& options) {
  if (!options.standalone) return {};
  return [&options](const graph::Graph& graph, const graph::Node& node) {
    if (const auto attention = fusion::attention_of(node)) {
      return can_generate(graph, attention->result, options) ||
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
