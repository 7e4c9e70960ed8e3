#include "deploy/run.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <optional>

#include "deploy/safetensors.h"
#include "package/describe.h"
#include "package/standalone.h"
#include "runtime/cuda/stream.h"

namespace tilefuse::deploy {
namespace {

using package::Port;
using package::Standalone;
using runtime::Tensor;
using runtime::Value;
using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// It needs neither the package's processor nor its GPU.
void describe(const std::string& path) {
  runtime::CallingThread thread;
  const auto contents = package::read_package(package::MappedFile(path).bytes(), path, thread);
  std::printf("format    version %u\n%s", contents.version,
              package::describe(contents.manifest, contents.program).c_str());
}

std::vector<Value> read_inputs(const std::string& path, Standalone& loaded) {
  const std::vector<Port>& ports = loaded.model.manifest().inputs;
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  const std::string wanted = ports.empty() ? "none" : join(names);
  if (path.empty()) {
    if (ports.empty()) return {};
    fail(ErrorKind::Value, "--inputs must name a safetensors file that holds ", wanted);
  }

  const package::MappedFile file(path);
  const std::map<std::string, Tensor> given = read_safetensors(file.bytes(), path);
  std::vector<Value> inputs;
  for (const Port& port : ports) {
    const auto found = given.find(port.name);
    if (found == given.end()) {
      fail(ErrorKind::Value, path, " has no '", port.name, "'. The inputs are: ", wanted);
    }
    inputs.emplace_back(loaded.host.copy_to(loaded.model.device_of(port.on_gpu), found->second));
  }
  // The model would silently go without it, as it may without a mask.
  for (const auto& [name, tensor] : given) {
    if (std::ranges::count(names, name) == 0) {
      fail(ErrorKind::Value, path, " has '", name,
           "', which is no input. The inputs are: ", wanted);
    }
  }
  return inputs;
}

void write_outputs(const std::string& path, Standalone& loaded, const std::vector<Value>& inputs,
                   const std::vector<Tensor>& outputs) {
  const package::Manifest& manifest = loaded.model.manifest();
  std::vector<Tensor> copies;
  std::vector<std::pair<std::string, runtime::TensorInfo>> named;
  const auto add = [&](const Port& port, const Tensor& tensor) {
    const Tensor& on_cpu =
        port.on_gpu ? copies.emplace_back(loaded.host.copy_to({}, tensor)) : tensor;
    named.emplace_back(port.name, loaded.host.describe(on_cpu));
  };
  for (size_t i = 0; i < outputs.size(); ++i) add(manifest.outputs[i], outputs[i]);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (manifest.inputs[i].is_written) add(manifest.inputs[i], std::get<Tensor>(inputs[i]));
  }
  write_safetensors(path, named);
}

void print_sizes(Standalone& loaded, const std::vector<Tensor>& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const runtime::Layout layout = loaded.host.describe(outputs[i]).layout;
    const std::string& name = loaded.model.manifest().outputs[i].name;
    std::puts(cat(name, ": ", layout.dtype, '[', join(layout.sizes), ']').c_str());
  }
}

template <typename Call>
void bench(const Call& call, double seconds) {
  constexpr size_t kLeastCalls = 5;
  std::vector<double> times;
  for (const auto begun = Clock::now();
       times.size() < kLeastCalls || milliseconds_since(begun) < 1e3 * seconds;) {
    const auto start = Clock::now();
    call();
    times.push_back(milliseconds_since(start));
  }
  std::ranges::sort(times);
  std::printf("median      %.4f ms\nfastest     %.4f ms\np90         %.4f ms\ncalls       %zu\n",
              times[times.size() / 2], times.front(), times[times.size() * 9 / 10], times.size());
}

}  // namespace

void run(const Command& command) {
  if (command.describe) {
    describe(command.package);
    if (command.inputs.empty() && command.outputs.empty() && !command.bench) return;
  }
  std::error_code absent;
  if (std::filesystem::equivalent(command.outputs, command.package, absent) ||
      std::filesystem::equivalent(command.outputs, command.inputs, absent)) {
    fail(ErrorKind::Value, "--outputs would replace ", command.outputs, ", which is being read");
  }

  auto start = Clock::now();
  Standalone loaded(command.package, command.threads, command.gpu);
  package::Instance instance(loaded.model);
  const double loading = milliseconds_since(start);
  const std::vector<Value> inputs = read_inputs(command.inputs, loaded);

  std::optional<runtime::CudaStream> stream;
  if (loaded.model.manifest().gpu != 0) {
    stream.emplace(runtime::CudaDevice::get(command.gpu), nullptr);
  }
  const auto call = [&] {
    std::vector<Tensor> outputs = loaded.run(instance, inputs);
    if (stream) stream->synchronize();
    return outputs;
  };
  start = Clock::now();
  std::vector<Tensor> outputs = call();
  const double first = milliseconds_since(start);

  if (!command.outputs.empty()) {
    write_outputs(command.outputs, loaded, inputs, outputs);
  } else if (!command.bench) {
    print_sizes(loaded, outputs);
  }
  if (command.bench) {
    outputs.clear();
    std::printf("load        %.4f ms\nfirst call  %.4f ms\n", loading, first);
    bench(call, command.seconds);
  }
}

}  // namespace tilefuse::deploy
