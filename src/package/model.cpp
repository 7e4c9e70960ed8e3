#include "package/model.h"

#include <map>

#include "package/arguments.h"
#include "package/layout.h"
#include "package/processor.h"
#include "runtime/cuda/stream.h"

namespace tilefuse::package {

using runtime::Tensor;
using runtime::Value;

Model::Model(const std::filesystem::path& path, Environment environment)
    : environment_(std::move(environment)), file_(path) {
  Contents contents = read_package(file_.bytes(), path.string(), environment_.host.threads());
  manifest_ = std::move(contents.manifest);
  check_processors(path.string());

  runtime::Program& program = contents.program;
  for (runtime::Buffer& buffer : program.buffers)
    buffer.device = device_of(!buffer.device.is_cpu());
  for (runtime::Step& step : program.steps) {
    if (auto* launch = std::get_if<runtime::Launch>(&step.action)) {
      launch->device = device_of(!launch->device.is_cpu());
    }
  }
  executable_ = std::make_unique<runtime::Executable>(std::move(program), nullptr, load_weights(),
                                                      environment_.host, environment_.arenas);
  finish_copies();
}

void Model::check_processors(const std::string& name) const {
  const auto refuse = [&](const auto&... parts) {
    fail(ErrorKind::Unsupported, "cannot load ", name, ": it needs ", parts...);
  };
  if (!manifest_.cpu.empty() && !has_instruction_set(manifest_.cpu)) {
    const std::string best = best_instruction_set();
    refuse("a CPU with ", manifest_.cpu, ", and this one has ", best,
           ". Export it again with options={'cpu': '", best, "'}");
  }
  if (manifest_.gpu == 0) return;
  int given = 0;
  try {
    given = gpu_architecture(environment_.gpu);
  } catch (const UserError& error) {
    refuse("an NVIDIA GPU, and cuda:", environment_.gpu, " cannot be used: ", error.what());
  }
  if (!runs_gpu_code(given, manifest_.gpu)) {
    refuse("a GPU that runs sm_", manifest_.gpu, ", and cuda:", environment_.gpu, " is sm_", given,
           ". Export it again with options={'gpu': 'sm_", given, "'}");
  }
}

Tensor Model::mapped_bytes(const Weight& weight) const {
  const int64_t bytes = extent_of({weight.dtype, weight.sizes, weight.strides})->end;
  const int64_t stride = 1;
  char* data = const_cast<char*>(file_.bytes().data()) + weight.offset;
  return environment_.wrap(reinterpret_cast<std::byte*>(data),
                           {DType::U8, {&bytes, 1}, {&stride, 1}});
}

Tensor Model::copied_bytes(const Weight& weight) const {
  runtime::Host& host = environment_.host;
  const Tensor mapped = mapped_bytes(weight);
  Tensor copy = host.allocate(device_of(weight.on_gpu), host.describe(mapped).layout);
  host.copy(copy, mapped);
  return copy;
}

Tensor Model::view_of(const Tensor& bytes, const Weight& weight) const {
  return environment_.host.view(bytes, 0, {weight.dtype, weight.sizes, weight.strides});
}

std::vector<Value> Model::load_weights() const {
  std::map<std::pair<int64_t, int64_t>, Tensor> uploaded;  // Tied weights stay tied.
  std::vector<Value> weights;
  weights.reserve(manifest_.weights.size());
  for (const Weight& weight : manifest_.weights) {
    if (!weight.on_gpu) {
      weights.emplace_back(view_of(mapped_bytes(weight), weight));
      continue;
    }
    Tensor& bytes =
        uploaded[{weight.offset, extent_of({weight.dtype, weight.sizes, weight.strides})->end}];
    if (!bytes) bytes = copied_bytes(weight);
    weights.emplace_back(view_of(bytes, weight));
  }
  return weights;
}

void Model::finish_copies() const {
  if (manifest_.gpu == 0) return;
  runtime::CudaStream(runtime::CudaDevice::get(environment_.gpu),
                      environment_.host.stream(device_of(true)))
      .synchronize();
}

Instance::Instance(const Model& model) : model_(model) {
  for (const Weight& weight : model.manifest().state) {
    state_.push_back(model.view_of(model.copied_bytes(weight), weight));
  }
  if (!state_.empty()) model.finish_copies();
}

std::vector<Value> Instance::run(std::span<const Value> inputs, runtime::Lanes* lanes) {
  const Manifest& manifest = model_.manifest();
  const Arguments arguments(manifest, inputs, model_.environment_.host, model_.device_of(true));
  std::vector<Value> values = arguments.values();
  for (const Tensor& tensor : state_) values.emplace_back(tensor.borrow());

  std::unique_lock turn(mutex_, std::defer_lock);
  if (!state_.empty()) turn.lock();
  std::vector<Value> outputs =
      model_.executable_->run(values, {.precision = manifest.precision, .lanes = lanes});
  arguments.copy_back();
  return outputs;
}

}  // namespace tilefuse::package
