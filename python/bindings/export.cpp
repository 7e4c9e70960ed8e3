// Compiles a graph for a package, and writes the package.

#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>

#include "bindings/executable.h"
#include "bindings/field.h"
#include "bindings/module.h"
#include "bindings/torch_bridge.h"
#include "package/format.h"
#include "package/layout.h"
#include "package/processor.h"
#include "package/settle.h"
#include "plan/compile.h"
#include "runtime/origins.h"

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

using runtime::Program;

package::Axis axis_of(nb::handle axis) {
  return {field<std::optional<int>>(axis, "size"), field<int64_t>(axis, "scale"),
          field<int64_t>(axis, "offset"), field<std::string>(axis, "formula")};
}

std::vector<package::Port> ports_of(nb::handle given) {
  std::vector<package::Port> ports;
  for (const nb::handle each : given) {
    package::Port& port = ports.emplace_back(package::Port{
        .name = field<std::string>(each, "name"),
        .dtype = field<DType>(each, "dtype"),
        .on_gpu = field<bool>(each, "on_gpu"),
        .order = field<std::vector<int>>(each, "order"),
        .is_written = field<bool>(each, "is_written"),
    });
    for (const nb::handle axis : each.attr("axes")) port.axes.push_back(axis_of(axis));
    if (const nb::object number = each.attr("number"); !number.is_none()) {
      port.number = axis_of(number);
    }
  }
  return ports;
}

package::Manifest manifest_of(nb::handle interface) {
  package::Manifest manifest{.made_by = field<std::string>(interface, "made_by"),
                             .inputs = ports_of(interface.attr("inputs")),
                             .outputs = ports_of(interface.attr("outputs")),
                             .python = field<std::string>(interface, "python")};
  for (const nb::handle size : interface.attr("sizes")) {
    manifest.sizes.push_back({field<std::string>(size, "name"), field<int64_t>(size, "least"),
                              field<int64_t>(size, "most")});
  }
  return manifest;
}

cpu::Target target_of(const std::string& instruction_set) {
  if (instruction_set == "sse2") return cpu::Target::sse2();
  if (instruction_set == "avx2") return cpu::Target::avx2();
  if (instruction_set == "avx512") return cpu::Target::avx512();
  TF_CHECK(instruction_set == "neon", instruction_set);
  return cpu::Target::neon();
}

void refuse_what_needs_pytorch(const Program& program) {
  std::vector<std::string> lines;
  for (const runtime::Step& step : program.steps) {
    if (package::stands_alone(step)) continue;
    std::string line = runtime::describe_origins(program, step);
    if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  }
  if (lines.empty()) return;
  fail(ErrorKind::Unsupported, "cannot export ops that only PyTorch can run:", join(lines, ""));
}

/// The elements of weights, on the CPU.
class Elements {
 public:
  package::Weight add(nb::handle object, std::string name = {}) {
    runtime::Host& host = torch_.host();
    const runtime::Tensor tensor = torch_.borrow(object);
    const auto [data, device, layout] = host.describe(tensor);
    const int64_t bytes = package::extent_of(layout).value().end;
    const std::byte* readable = data;
    if (!device.is_cpu()) {
      runtime::Tensor& copy = copies_[{data, bytes}];
      if (!copy) {
        copy = host.allocate_bytes(Device{}, bytes);
        host.copy(copy, host.view(tensor, 0, host.describe(copy).layout));
      }
      readable = host.describe(copy).data;
    }
    bytes_.emplace_back(reinterpret_cast<const char*>(readable), bytes);
    return {std::move(name),
            layout.dtype,
            !device.is_cpu(),
            {layout.sizes.begin(), layout.sizes.end()},
            {layout.strides.begin(), layout.strides.end()}};
  }

  const std::vector<std::string_view>& bytes() const { return bytes_; }

 private:
  TorchBridge& torch_ = TorchBridge::get();
  std::map<std::pair<const std::byte*, int64_t>, runtime::Tensor> copies_;
  std::vector<std::string_view> bytes_;
};

/// A graph that has been compiled for a package. Its inputs are those that the manifest says, and
/// then the weights.
class Draft {
 public:
  Draft(const graph::source::Graph& source, std::vector<int> weights, std::string cpu, int gpu,
        int threads, bool kernel_fusion, bool gpu_schedules, std::shared_ptr<runtime::Store> store)
      : cpu_(std::move(cpu)), gpu_(gpu) {
    plan::Options options;
    options.standalone = true;
    options.own_matmuls = true;
    options.frozen = std::move(weights);
    options.cpu_target = target_of(cpu_);
    options.gpu_architecture = gpu;
    options.threads = threads;
    options.kernel_fusion = kernel_fusion;
    options.gpu_schedules = gpu_schedules;
    options.store = std::move(store);
    const std::shared_ptr<cuda::Compiler> cuda = make_cuda_compiler();
    {
      const nb::gil_scoped_release released;
      compiled_ = plan::compile(source, options, cuda);
    }
    refuse_what_needs_pytorch(compiled_.program);
  }

  nb::object folding(const nb::list& constants, nb::object fallback) const {
    if (!compiled_.folding) return nb::none();
    return make_executable(compiled_.folding->program, compiled_.folding->specializer, constants,
                           std::move(fallback));
  }

  bool needs_tuning() const {
    return std::ranges::any_of(compiled_.program.steps, [](const runtime::Step& step) {
      const auto* launch = std::get_if<runtime::Launch>(&step.action);
      return launch != nullptr && launch->configs.size() > 1;
    });
  }

  std::vector<package::Tuned> tune(const nb::list& inputs, const nb::list& constants) const {
    const nb::object executable =
        make_executable(compiled_.program, compiled_.specializer, constants, nb::none());
    std::vector<package::Tuned> tuned;
    for (const runtime::StepRecord& record : steps_of_call(executable, inputs)) {
      tuned.push_back({record.step, compiled_.program.steps[record.step].name, record.detail});
    }
    return tuned;
  }

  void write(const std::filesystem::path& path, nb::handle interface, const nb::list& inputs,
             const nb::list& constants, const std::vector<package::Tuned>& tuned) const {
    TorchBridge& torch = TorchBridge::get();
    const runtime::TorchHost::NoGrad no_grad(torch.host());
    package::Manifest manifest = manifest_of(interface);
    Program program = compiled_.program;
    package::settle(program, *compiled_.specializer, manifest, tuned);

    Elements elements;
    size_t position = manifest.sizes.size() + manifest.inputs.size();
    for (const nb::handle name : interface.attr("state")) {
      manifest.state.push_back(elements.add(inputs[position++], nb::cast<std::string>(name)));
    }
    // All other inputs become constants, and those that nothing reads are left out.
    std::vector<runtime::Binding> weights;
    const auto add_weight = [&](const runtime::Binding& binding, nb::handle value) {
      const auto* ref = std::get_if<runtime::BufferRef>(&binding);
      if (ref == nullptr) return;
      program.buffers[ref->buffer].storage = runtime::Storage::Constant;
      weights.push_back(binding);
      manifest.weights.push_back(elements.add(value));
    };
    for (size_t i = position; i < program.inputs.size(); ++i)
      add_weight(program.inputs[i], inputs[i]);
    for (size_t i = 0; i < constants.size(); ++i) add_weight(program.constants[i], constants[i]);
    program.inputs.resize(position);
    program.constants = std::move(weights);
    program.object_count = 0;

    for (const runtime::Kernel& kernel : program.kernels) {
      if (std::holds_alternative<runtime::CpuCode>(kernel.code)) manifest.cpu = cpu_;
    }
    manifest.gpu = gpu_;
    if (gpu_ != 0) manifest.precision = torch.matmul_precision();
    manifest.precision.f16_accumulation = false;  // Only PyTorch's own matmul can do that.

    const nb::gil_scoped_release released;
    package::write_package(path, std::move(manifest), program, elements.bytes(),
                           torch.host().threads());
  }

 private:
  std::string cpu_;
  int gpu_;
  plan::Compiled compiled_;
};

}  // namespace

void bind_export(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<package::Tuned>(module, "Tuned");  // NOLINT(bugprone-unused-raii): it registers
  nb::class_<Draft>(module, "Draft")
      .def(nb::init<const graph::source::Graph&, std::vector<int>, std::string, int, int, bool,
                    bool, std::shared_ptr<runtime::Store>>(),
           "source"_a, "weights"_a, nb::kw_only(), "cpu"_a, "gpu"_a, "threads"_a, "kernel_fusion"_a,
           "gpu_schedules"_a, "store"_a.none())
      .def("folding", &Draft::folding,
           nb::sig("def folding(self, constants: list, fallback: object) -> Executable | None"))
      .def_prop_ro("needs_tuning", &Draft::needs_tuning)
      .def("tune", &Draft::tune, "Runs it once. It empties the list of inputs.")
      .def("write", &Draft::write);
  module.attr("version") = TILEFUSE_VERSION;
  module.def("instruction_sets", [] { return package::kInstructionSets; });
  module.def("best_instruction_set", &package::best_instruction_set);
  module.def("has_instruction_set", &package::has_instruction_set);
  module.def("runs_gpu_code", &package::runs_gpu_code);
}

}  // namespace tilefuse::bindings
