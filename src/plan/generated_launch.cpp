#include "plan/generated_launch.h"

#include <algorithm>
#include <numeric>

#include "tile/dead_code.h"
#include "tile/effects.h"

namespace tilefuse::plan {
namespace {

using runtime::Specialize;
using Kind = schedule::Argument::Kind;

// Only GPU kernels have variants. Their last launch argument is the schedule's reach, which is not
// passed, and only says whether indices need 64 bits.
class GeneratedSource final : public LaunchSource {
 public:
  GeneratedSource(Schedule schedule, Device device, std::string name)
      : schedule_(std::move(schedule)),
        device_(device),
        name_(std::move(name)),
        kernel_(schedule_(/*wide=*/false)) {}

  const schedule::Kernel& kernel() const { return kernel_; }

  std::optional<KernelJob> job(int /*config*/, const runtime::VariantKey& key) override {
    const bool wide = std::ranges::any_of(key, [](int64_t k) { return (k & runtime::kWide) != 0; });
    KernelJob job{wide ? schedule_(wide).module : kernel_.module,
                  std::vector<int>(kernel_.arguments.size()), device_};
    std::iota(job.arguments.begin(), job.arguments.end(), 0);
    job.options.num_warps = kernel_.num_warps;
    job.most_warps = kernel_.most_warps;
    tile::Function& function = job.module.kernel();
    // Profilers show a GPU kernel's name.
    if (!device_.is_cpu()) function.name = "tilefuse_" + name_;
    for (size_t i = 0; i < function.param_attrs.size(); ++i) {
      if ((key[i] & runtime::kMultipleOf16) != 0) {
        function.param_attrs[i].set("tt.divisibility", int64_t{16});
      }
    }
    tile::remove_dead_code(job.module);
    return job;
  }

 private:
  Schedule schedule_;
  Device device_;
  std::string name_;
  schedule::Kernel kernel_;
};

}  // namespace

void add_generated_launch(ProgramBuilder& builder, const std::shared_ptr<const graph::Graph>& graph,
                          const fusion::Nest& nest, runtime::Step step) {
  const bool on_gpu = builder.options().schedules_for_gpu(nest.device);
  const Schedule schedule = [graph, nest, on_gpu, threads = builder.options().threads](bool wide) {
    return on_gpu ? schedule::schedule_for_gpu(*graph, nest, wide)
                  : schedule::schedule_for_cpu(*graph, nest, threads);
  };
  add_scheduled_launch(builder, schedule, nest.device, nest.extent(false) * nest.extent(true),
                       std::move(step));
}

void add_scheduled_launch(ProgramBuilder& builder, const Schedule& schedule, Device device,
                          const sym::Expr& work, runtime::Step step) {
  const bool on_gpu = builder.options().schedules_for_gpu(device);
  const auto source = std::make_shared<GeneratedSource>(schedule, device, step.name);
  const schedule::Kernel& kernel = source->kernel();

  runtime::Launch launch{.device = device};
  runtime::VariantKey expected;
  const auto add = [&](const schedule::Argument& argument, Specialize specialize) {
    runtime::LaunchArgument& added = launch.arguments.emplace_back();
    if (argument.kind == Kind::Pointer) added.buffer = builder.buffer(argument.tensor);
    added.value = builder.slot(argument.value);
    added.specialize = specialize;
    expected.push_back(runtime::key_of(added, argument.value.hint()));
  };
  for (const schedule::Argument& argument : kernel.arguments) {
    const bool addresses = argument.kind == Kind::Pointer || argument.kind == Kind::Size;
    add(argument, on_gpu && addresses ? Specialize::Alignment : Specialize::Nothing);
  }
  if (builder.is_in_choice()) {
    const tile::Effects effects = tile::effects_of(kernel.module);
    for (size_t i = 0; i < kernel.arguments.size(); ++i) {
      const std::optional<runtime::BufferId> buffer = launch.arguments[i].buffer;
      if (buffer && effects.params[i].written) launch.tuning.written.push_back(*buffer);
    }
  }
  if (on_gpu) add({Kind::Size, 0, kernel.reach}, Specialize::Width);

  const runtime::Slot one = builder.slot(1);
  launch.configs.push_back({.grid = {builder.slot(kernel.programs), one, one}});
  launch.work = builder.slot(work);
  step.kind = runtime::StepKind::Generated;
  step.action = std::move(launch);
  builder.add_launch(std::move(step), {.source = source, .expected = {{0, expected}}});
}

}  // namespace tilefuse::plan
