#include "plan/user_launch.h"

#include "tile/text.h"

namespace tilefuse::plan {
namespace {

// A job with the launch options of a user's kernel, and no code yet.
KernelJob job_like(const graph::KernelText& text, Device device) {
  return {.device = device,
          .options = {.num_warps = text.num_warps,
                      .num_stages = text.num_stages,
                      .contract = text.contract,
                      .num_ctas = text.num_ctas,
                      .max_registers = text.max_registers,
                      .cooperative = text.cooperative,
                      .flush_denormals = text.flush_denormals,
                      .other_options = text.other_options}};
}

class UserSource final : public LaunchSource {
 public:
  explicit UserSource(const graph::UserKernel& kernel)
      : source_(kernel.source), device_(kernel.device), is_tuned_(kernel.configs.size() > 1) {}

  std::optional<KernelJob> job(int config, const runtime::VariantKey& key) override {
    graph::KernelText text = source_->text(config, key);
    KernelJob job = job_like(text, device_);
    job.options.may_fail = is_tuned_;
    if (device_.is_cpu()) {
      job.module = tile::parse(text.ttir);
      for (const runtime::Param& param : text.params) job.arguments.push_back(param.argument);
    } else {
      job.options.ttir = std::move(text.ttir);
      job.verbatim_params = std::move(text.params);
    }
    return job;
  }

 private:
  std::shared_ptr<const graph::KernelSource> source_;
  Device device_;
  bool is_tuned_;
};

// A number, or how many bytes into its buffer a pointer points.
sym::Expr value_of(const graph::Value& operand) {
  const auto* view = std::get_if<graph::View>(&operand);
  return view != nullptr ? view->layout.offset * size_of(view->layout.dtype)
                         : std::get<graph::Scalar>(operand).value;
}

}  // namespace

runtime::VariantKey likely_key(const graph::Node& launch) {
  const auto& kernel = std::get<graph::UserKernel>(launch.op);
  runtime::VariantKey key;
  for (size_t i = 0; i < launch.operands.size(); ++i) {
    runtime::LaunchArgument argument{.specialize = kernel.arguments[i].specialize};
    if (std::holds_alternative<graph::View>(launch.operands[i])) argument.buffer = 0;
    key.push_back(runtime::key_of(argument, value_of(launch.operands[i]).hint()));
  }
  return key;
}

void add_user_launch(ProgramBuilder& builder, const graph::Node& node, runtime::Step step) {
  const auto& kernel = std::get<graph::UserKernel>(node.op);
  runtime::Launch launch{.device = kernel.device};
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const graph::UserKernel::Argument& argument = kernel.arguments[i];
    runtime::LaunchArgument& added = launch.arguments.emplace_back();
    if (const auto* view = std::get_if<graph::View>(&node.operands[i])) {
      added.buffer = builder.buffer(view->tensor);
      if (argument.written && argument.reset_to_zero) {
        launch.tuning.reset_to_zero.push_back(builder.tensor(*view));
      }
    }
    added.value = builder.slot(value_of(node.operands[i]));
    added.specialize = argument.specialize;
  }

  PlannedLaunch planned{.source = std::make_shared<UserSource>(kernel)};
  for (int i = 0; i < kernel.configs.size(); ++i) {
    const auto& [label, grid, enabled] = kernel.configs[i];
    runtime::Config& config = launch.configs.emplace_back();
    config.label = label;
    config.grid = {builder.slot(grid[0]), builder.slot(grid[1]), builder.slot(grid[2])};
    if (enabled != 1) config.enabled = builder.slot(enabled);
    if (enabled.hint() != 0) planned.expected.emplace_back(i, likely_key(node));
  }

  for (const sym::Expr& value : kernel.tuning_key) launch.tuning.key.push_back(builder.slot(value));
  launch.tuning.identity = kernel.identity;
  graph::for_each_view(node.results, [&](const graph::View& view) {
    launch.tuning.written.push_back(builder.buffer(view.tensor));
  });

  step.name = kernel.name;
  step.kind = runtime::StepKind::User;
  step.action = std::move(launch);
  builder.add_launch(std::move(step), std::move(planned));
}

}  // namespace tilefuse::plan
