#include "plan/compile.h"

#include "fusion/fuse.h"
#include "fusion/matmul.h"
#include "graph/freeze.h"
#include "graph/gpu_matmuls.h"
#include "graph/lower.h"
#include "graph/passes.h"
#include "plan/choices.h"
#include "plan/generated_matmul.h"
#include "plan/inspection.h"
#include "plan/layouts.h"
#include "plan/merge_kernels.h"
#include "plan/nan_check.h"
#include "plan/run_pass.h"
#include "plan/spare_inputs.h"
#include "plan/steps.h"
#include "plan/variants.h"
#include "schedule/schedule.h"
#include "splice/splice.h"
#include "support/progress.h"

namespace tilefuse::plan {
namespace {

Compiled generate(const graph::source::Graph& source, const std::shared_ptr<graph::Graph>& graph,
                  const std::map<graph::TensorId, InputReads>& reads, const Options& options,
                  std::shared_ptr<cuda::Compiler> cuda) {
  const fusion::LimitsOf limits_of = [&](Device device) {
    return options.schedules_for_gpu(device) ? schedule::gpu_limits()
                                             : schedule::cpu_limits(options.threads);
  };
  run_pass(options, "lengthen short rows", *graph,
           [&](graph::Graph& g) { fusion::lengthen_short_rows(g, limits_of); });
  // Before fusion, so that each half of a split reduction fuses with its own neighbours.
  run_pass(options, "split reductions", *graph,
           [&](graph::Graph& g) { fusion::split_reductions(g, limits_of); });

  std::vector<fusion::Task> tasks;
  run_pass(options, "fuse", *graph, tasks, [&] { tasks = fusion::fuse(*graph); });
  run_pass(options, "fuse matmuls", *graph, tasks, [&] {
    fusion::fuse_matmuls(*graph, tasks, [&](const fusion::Contraction& product) {
      return generates_matmul(*graph, product, options);
    });
  });
  std::vector<splice::Task> spliced;
  run_pass(options, "splice", *graph, spliced, [&] {
    spliced = splice::splice(*graph, std::move(tasks), options.kernel_fusion, may_time(options));
  });
  // After the others, since a kernel with two jobs would fuse into neither neighbour.
  run_pass(options, "merge siblings", *graph, spliced,
           [&] { merge_kernels(*graph, spliced, limits_of); });

  auto variants =
      std::make_shared<Variants>(KernelCompiler(std::move(cuda), options), options.tuning);
  runtime::Program program;
  std::vector<graph::TensorId> heirs;
  const auto build = [&](const Strains& strains) {
    for (const graph::TensorId heir : heirs) graph->tensors[heir].overwrites.reset();
    std::vector<splice::Task> ways;
    run_pass(options, "add other ways", *graph, ways,
             [&] { ways = with_other_ways(*graph, spliced, strains, options); });
    // Once no kernel can be taken apart any more.
    run_pass(options, "overwrite spare inputs",
             [&] { heirs = overwrite_spare_inputs(*graph, ways, options.spare); });
    if (options.observe) options.observe("overwrite spare inputs", cat(*graph));
    // After all fusion, so that the kernels that are checked are those that run without it.
    std::vector<PlannedWatch> watches;
    if (options.nan_check != NanCheck::Off) {
      run_pass(options, "add NaN checks", *graph, ways,
               [&] { watches = add_nan_checks(source, *graph, ways, reads, options.nan_check); });
    }
    ProgramBuilder builder(*graph, options);
    std::vector<int> task_of_step;
    run_pass(options, "schedule", [&] {
      task_of_step = add_steps(builder, graph, ways);
      add_watches(builder, watches, task_of_step);
      program = builder.finish();
    });
    // Last and all at once, so that equal kernels compile once and the others side by side.
    run_pass(options, "compile kernels",
             [&] { variants->add_expected(builder.launches(), program, options); });
    Strains found = strains_of(program, ways, task_of_step, options);
    if (options.inspection != nullptr) {
      options.inspection->keep(graph, std::move(ways), std::move(task_of_step), builder);
    }
    return found;
  };
  // Only compiling tells which kernels spill or may not fit. Those then get other ways to run.
  if (const Strains strains = build({}); !strains.empty()) build(strains);
  for (const graph::source::Call& call : source.calls) program.origins.push_back(call.origin);
  if (options.observe) options.observe("program", cat(program));
  return {std::move(program), std::move(variants)};
}

}  // namespace

Compiled compile(const graph::source::Graph& source, Options options,
                 const std::shared_ptr<cuda::Compiler>& cuda) {
  options.deterministic |= source.deterministic;
  const Progress progress("fusing");
  const auto graph = std::make_shared<graph::Graph>();
  run_pass(options, "lower", *graph, [&](graph::Graph& g) {
    g = graph::lower(source, options.strict, runs_without_library(options));
  });

  run_pass(options, "share attention heads", *graph, graph::share_attention_heads);
  run_pass(options, "share library operands", *graph, graph::share_library_operands);
  // A dead reader would keep a copy alive, so those go first.
  run_pass(options, "remove dead nodes", *graph, graph::remove_dead_nodes);
  run_pass(options, "elide copies", *graph, graph::elide_copies);
  // A check for NaN must see each op's own result.
  const bool checks = options.nan_check != NanCheck::Off;
  if (!checks)
    run_pass(options, "add sparse sums in place", *graph, graph::add_sparse_sums_in_place);
  run_pass(options, "overlap collectives", *graph, graph::overlap_collectives);

  run_pass(options, "choose layouts", *graph, [&](graph::Graph& g) { choose_layouts(g, options); });
  // A check for NaN must see the product as it was before its activation.
  if (!checks) run_pass(options, "absorb activations", *graph, graph::absorb_activations);
  // Now, since a padded matmul or a split reduction no longer plainly reads every element.
  std::map<graph::TensorId, InputReads> reads;
  if (checks) run_pass(options, "survey inputs", [&] { reads = input_reads(*graph); });
  run_pass(options, "align matmuls", *graph, [&](graph::Graph& g) {
    const auto is_gpu = [&](Device device) { return options.schedules_for_gpu(device); };
    graph::align_matmuls(g, is_gpu, /*stores_products=*/checks);
  });
  // After the layouts, whose copies of weights it takes out too.
  std::optional<graph::Graph> folding;
  if (options.frozen) {
    run_pass(options, "split off constants", *graph,
             [&](graph::Graph& g) { folding = graph::split_off_constants(g, *options.frozen); });
  }

  Compiled compiled = generate(source, graph, reads, options, cuda);
  if (folding) {
    Options once = options;
    once.benchmark_fusion = false;
    once.inspection = nullptr;
    // It runs here, wherever the other will.
    once.cpu_target = cpu::Target::host();
    once.gpu_architecture = 0;
    run_pass(options, "compile folding", [&] {
      compiled.folding = std::make_shared<Compiled>(
          generate(source, std::make_shared<graph::Graph>(std::move(*folding)), {}, once, cuda));
    });
  }
  return compiled;
}

}  // namespace tilefuse::plan
