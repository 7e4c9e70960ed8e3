#include "plan/lone_kernel.h"

#include <map>
#include <set>

#include "plan/traffic.h"
#include "tile/text.h"

namespace tilefuse::plan {
namespace {

void take_arguments(const runtime::Program& program, const runtime::Launch& launch,
                    const std::vector<int64_t>& values, LoneKernel& kernel) {
  std::map<runtime::BufferId, int> positions;
  for (const runtime::LaunchArgument& argument : launch.arguments) {
    auto& [position, value] = kernel.arguments.emplace_back(std::nullopt, values[argument.value]);
    if (!argument.buffer) continue;
    const auto [entry, is_new] = positions.try_emplace(*argument.buffer, std::ssize(positions));
    position = entry->second;
    const runtime::Buffer& buffer = program.buffers[*argument.buffer];
    if (is_new) {
      kernel.buffers.emplace_back(buffer.dtype, values[buffer.bytes] / size_of(buffer.dtype));
    }
  }
}

}  // namespace

std::vector<LoneKernel> lone_kernels(const Inspection& inspection,
                                     const runtime::Program& program) {
  const std::vector<int64_t> values = inspection.tape.hints();
  std::vector<LoneKernel> kernels;
  std::set<int> seen;
  for (const PlannedLaunch& planned : inspection.launches) {
    const auto* users = std::get_if<graph::UserKernel>(
        &node_of(*inspection.graph, inspection.task(planned.step)).op);
    if (users != nullptr && users->is_barrier) continue;
    const runtime::Step& step = program.steps[planned.step];
    const auto& launch = std::get<runtime::Launch>(step.action);
    for (int i = 0; i < std::ssize(launch.configs); ++i) {
      const runtime::Config& config = launch.configs[i];
      for (const auto& [key, position] : config.variants) {
        const auto job = seen.insert(position).second ? planned.source->job(i, key) : std::nullopt;
        if (!job) continue;
        const runtime::Kernel& compiled = program.kernels[position];
        LoneKernel kernel{step.name, launch.device, job->options, compiled.params};
        kernel.request.ttir = job->text();
        if (const auto* code = std::get_if<runtime::CudaCode>(&compiled.code)) {
          if (!code->refusal.empty()) continue;
          kernel.request.num_warps = code->num_warps;
        }
        kernel.grid = {values[config.grid[0]], values[config.grid[1]], values[config.grid[2]]};
        if (launch.work) kernel.work = values[*launch.work];
        take_arguments(program, launch, values, kernel);
        kernels.push_back(std::move(kernel));
      }
    }
  }
  return kernels;
}

runtime::Program compile_alone(const LoneKernel& kernel, std::shared_ptr<cuda::Compiler> cuda) {
  KernelJob job{.device = kernel.device, .options = kernel.request};
  if (kernel.device.is_cpu()) {
    job.module = tile::parse(kernel.request.ttir);
    for (const runtime::Param& param : kernel.params) job.arguments.push_back(param.argument);
  } else {
    job.verbatim_params = kernel.params;
  }
  KernelCompiler compiler(std::move(cuda), {});
  compiler.compile({job});

  runtime::Program program;
  program.kernels = compiler.kernels();
  sym::TapeBuilder tape;
  for (const auto& [dtype, length] : kernel.buffers) {
    program.inputs.emplace_back(runtime::BufferRef{static_cast<int>(program.buffers.size())});
    program.buffers.push_back({runtime::Storage::Input,
                               kernel.device,
                               dtype,
                               {tape.slot(length)},
                               {tape.slot(1)},
                               tape.slot(length * size_of(dtype))});
  }
  runtime::Launch launch{.device = kernel.device};
  for (const auto& [buffer, value] : kernel.arguments) {
    launch.arguments.push_back({buffer, tape.slot(value)});
  }
  runtime::Config& config = launch.configs.emplace_back();
  for (size_t axis = 0; axis < 3; ++axis) config.grid[axis] = tape.slot(kernel.grid[axis]);
  config.variants.push_back({runtime::VariantKey(kernel.arguments.size()), 0});
  if (kernel.work >= 0) launch.work = tape.slot(kernel.work);
  program.steps.push_back({.name = kernel.name, .action = std::move(launch)});
  program.tape = tape.tape();
  return program;
}

}  // namespace tilefuse::plan
