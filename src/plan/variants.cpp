#include "plan/variants.h"

#include <tuple>
#include <utility>

#include "plan/register_pressure.h"

namespace tilefuse::plan {

Variants::Variants(KernelCompiler compiler, std::shared_ptr<runtime::TuningCache> tuning)
    : compiler_(std::move(compiler)), tuning_(std::move(tuning)) {}

void Variants::add_expected(const std::vector<PlannedLaunch>& launches, runtime::Program& program,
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

std::optional<runtime::Kernel> Variants::specialize(int step, int config,
                                                    const runtime::VariantKey& key) {
  auto job = sources_.at(step)->job(config, key);
  if (!job) return std::nullopt;
  const int position = compile_with_relief(compiler_, {std::move(*job)}).front().position;
  return compiler_.kernels()[position];
}

}  // namespace tilefuse::plan
