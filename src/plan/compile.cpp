#include "plan/compile.h"

#include <map>

#include "fusion/fuse.h"
#include "fusion/matmul.h"
#include "fusion/siblings.h"
#include "fusion/updates.h"
#include "graph/freeze.h"
#include "graph/gpu_matmuls.h"
#include "graph/lower.h"
#include "graph/passes.h"
#include "plan/choices.h"
#include "plan/generated_matmul.h"
#include "plan/inspection.h"
#include "plan/kernel_compiler.h"
#include "plan/layouts.h"
#include "plan/nan_check.h"
#include "plan/register_pressure.h"
#include "plan/run_pass.h"
#include "plan/steps.h"
#include "schedule/schedule.h"
#include "splice/splice.h"
#include "support/progress.h"

namespace tilefuse::plan {
namespace {

/// Compiles the variants that are expected now, and the others when a call needs them.
class Variants final : public runtime::Specializer {
 public:
  Variants(KernelCompiler compiler, std::shared_ptr<runtime::TuningCache> tuning)
      : compiler_(std::move(compiler)), tuning_(std::move(tuning)) {}

  runtime::TuningCache* tuning_cache() override { return tuning_.get(); }

  void add_expected(const std::vector<PlannedLaunch>& launches, runtime::Program& program,
                    const Options& options) {
    std::vector<KernelJob> jobs;
    std::vector<std::tuple<runtime::Step*, int, runtime::VariantKey>> places;
    sources_.clear();
    for (const PlannedLaunch& launch : launches) {
      sources_[launch.step] = launch.source;
      runtime::Step& step = program.steps[launch.step];
      for (const auto& [config, key] : launch.expected) {
        auto job = launch.source->job(config, key);
        if (!job) continue;
        if (options.observe) options.observe("kernel " + step.name, job->text());
        jobs.push_back(std::move(*job));
        places.emplace_back(&step, config, key);
      }
    }
    const std::vector<Relieved> compiled = compile_with_relief(compiler_, std::move(jobs));
    for (size_t i = 0; i < places.size(); ++i) {
      const auto& [step, config, key] = places[i];
      std::get<runtime::Launch>(step->action)
          .configs[config]
          .variants.push_back({key, compiled[i].position});
      if (!compiled[i].note.empty()) step->notes.push_back(compiled[i].note);
    }
    program.kernels = compiler_.kernels();
  }

  std::optional<runtime::Kernel> specialize(int step, int config,
                                            const runtime::VariantKey& key) override {
    auto job = sources_.at(step)->job(config, key);
    if (!job) return std::nullopt;
    const int position = compile_with_relief(compiler_, {std::move(*job)}).front().position;
    return compiler_.kernels()[position];
  }

 private:
  KernelCompiler compiler_;
  std::shared_ptr<runtime::TuningCache> tuning_;
  std::map<int, std::shared_ptr<LaunchSource>> sources_;
};

// No kernel moves past a user's, so each stretch between two of those is merged by itself.
void merge_siblings(const graph::Graph& graph, std::vector<splice::Task>& tasks,
                    const fusion::LimitsOf& limits_of) {
  std::vector<splice::Task> merged;
  std::vector<fusion::Task> stretch;
  const auto end_stretch = [&] {
    fusion::merge_updates(graph, stretch);
    fusion::merge_siblings(graph, stretch);
    fusion::merge_bands(graph, stretch, limits_of);
    fusion::merge_small_kernels(graph, stretch, limits_of);
    for (fusion::Task& task : stretch) merged.push_back({std::move(task)});
    stretch.clear();
  };
  for (splice::Task& task : tasks) {
    if (!std::holds_alternative<graph::UserKernel>(graph.nodes[task.work.node].op)) {
      stretch.push_back(std::move(task.work));
      continue;
    }
    end_stretch();
    merged.push_back(std::move(task));
  }
  end_stretch();
  tasks = std::move(merged);
}

Compiled generate(const graph::source::Graph& source, const std::shared_ptr<graph::Graph>& graph,
                  const Options& options, std::shared_ptr<cuda::Compiler> cuda) {
  // Before fusion, so that each half of a split reduction fuses with its own neighbours.
  const fusion::LimitsOf limits_of = [&](Device device) {
    return options.schedules_for_gpu(device) ? schedule::gpu_limits()
                                             : schedule::cpu_limits(options.threads);
  };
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
    spliced = splice::splice(*graph, std::move(tasks), options.kernel_fusion,
                             may_choose(options) && !source.deterministic);
  });
  // After the others, since a kernel with two jobs would fuse into neither neighbour.
  run_pass(options, "merge siblings", *graph, spliced,
           [&] { merge_siblings(*graph, spliced, limits_of); });

  auto variants =
      std::make_shared<Variants>(KernelCompiler(std::move(cuda), options), options.tuning);
  runtime::Program program;
  const auto build = [&](const Strains& strains) {
    std::vector<splice::Task> ways;
    run_pass(options, "add other ways", *graph, ways,
             [&] { ways = with_other_ways(*graph, spliced, strains, options); });
    // After all fusion, so that the kernels that are checked are those that run without it.
    std::vector<PlannedWatch> watches;
    if (options.nan_check != NanCheck::Off) {
      run_pass(options, "add NaN checks", *graph, ways,
               [&] { watches = add_nan_checks(source, *graph, ways, options.nan_check); });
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
    Strains found = strains_of(program, ways, task_of_step);
    std::erase_if(found, [&](const auto& entry) {
      return source.deterministic && entry.second == Strain::Spills;
    });
    if (options.inspection != nullptr) {
      options.inspection->keep(graph, std::move(ways), std::move(task_of_step), builder);
    }
    return found;
  };
  // Only compiling tells which kernels spill or may not fit. Those then get other ways to run.
  if (const Strains strains = build({}); !strains.empty() && may_choose(options)) build(strains);
  for (const graph::source::Call& call : source.calls) program.origins.push_back(call.origin);
  if (options.observe) options.observe("program", cat(program));
  return {std::move(program), std::move(variants)};
}

}  // namespace

Compiled compile(const graph::source::Graph& source, const Options& options,
                 std::shared_ptr<cuda::Compiler> cuda) {
  // Ways round differently, and a timing need not repeat.
  if (source.deterministic && (!options.own_matmuls || options.benchmark_fusion)) {
    Options settled = options.own_matmuls ? options : without_races(options);
    settled.benchmark_fusion = false;
    return compile(source, settled, std::move(cuda));
  }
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
  run_pass(options, "overlap collectives", *graph, graph::overlap_collectives);

  run_pass(options, "choose layouts", *graph, [&](graph::Graph& g) { choose_layouts(g, options); });
  // A check for NaN must see the product as it was before its activation.
  if (options.nan_check == NanCheck::Off)
    run_pass(options, "absorb activations", *graph, graph::absorb_activations);
  run_pass(options, "align matmuls", *graph, [&](graph::Graph& g) {
    graph::align_matmuls(g, [&](Device device) { return options.schedules_for_gpu(device); });
  });
  // After the layouts, whose copies of weights it takes out too.
  std::optional<graph::Graph> folding;
  if (options.frozen) {
    run_pass(options, "split off constants", *graph,
             [&](graph::Graph& g) { folding = graph::split_off_constants(g, *options.frozen); });
  }

  Compiled compiled = generate(source, graph, options, cuda);
  if (folding) {
    Options once = options;
    once.benchmark_fusion = false;
    once.inspection = nullptr;
    // It runs here, wherever the other will.
    once.cpu_target = cpu::Target::host();
    once.gpu_architecture = 0;
    run_pass(options, "compile folding", [&] {
      compiled.folding = std::make_shared<Compiled>(
          generate(source, std::make_shared<graph::Graph>(std::move(*folding)), once, cuda));
    });
  }
  return compiled;
}

}  // namespace tilefuse::plan
