#include "bindings/inspection.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/executable.h"
#include "bindings/module.h"
#include "plan/lone_kernel.h"
#include "plan/report.h"

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

// A runtime::Param, with the number of its type.
using Param = std::tuple<int, int, bool, bool>;

template <typename Request, typename Visit>
void for_each_option(Request& request, Visit&& visit) {
  visit("num_warps", request.num_warps);
  visit("num_stages", request.num_stages);
  visit("num_ctas", request.num_ctas);
  visit("max_registers", request.max_registers);
  visit("contract", request.contract);
  visit("cooperative", request.cooperative);
  visit("flush_denormals", request.flush_denormals);
  visit("other_options", request.other_options);
}

nb::dict describe_step(const runtime::Program& program, const runtime::StepRecord& record,
                       const plan::StepReport& report) {
  const runtime::Step& step = program.steps[record.step];
  nb::list origins;
  for (const int call : step.calls) {
    const auto& [file, line, module] = program.origins[call];
    origins.append(nb::make_tuple(file, line, module));
  }
  std::vector<std::string> unfused = step.unfused;
  unfused.insert(unfused.end(), report.unfused.begin(), report.unfused.end());
  std::vector<std::string> notes = step.notes;
  if (!record.reason.empty()) notes.push_back(record.reason);
  nb::dict result;
  result["index"] = record.step;
  result["name"] = step.name;
  result["kind"] = name_of(step.kind);
  result["ops"] = step.ops;
  result["origins"] = origins;
  result["config"] = record.detail;
  result["unfused"] = unfused;
  result["notes"] = notes;
  result["registers"] = record.registers;
  result["spills"] = record.spills;
  result["producers"] = report.producers;
  result["device"] = cat(report.device);
  result["bytes"] = report.bytes;
  result["flops"] = report.flops;
  result["dtype"] = name_of(report.dtype);
  result["loops"] = report.loops;
  result["kernel"] = report.kernel;
  return result;
}

nb::object compile_alone(std::string name, std::string text, int gpu, const nb::dict& options,
                         const std::vector<Param>& params, std::array<int64_t, 3> grid,
                         int64_t work, std::vector<std::pair<DType, int64_t>> buffers,
                         std::vector<plan::LoneKernel::Argument> arguments) {
  plan::LoneKernel kernel{.name = std::move(name),
                          .device = gpu < 0 ? Device{} : Device{Device::Kind::Cuda, gpu},
                          .request = {std::move(text)},
                          .grid = grid,
                          .work = work,
                          .buffers = std::move(buffers),
                          .arguments = std::move(arguments)};
  for_each_option(kernel.request, [&]<typename T>(const char* key, T& value) {
    if (options.contains(key)) value = nb::cast<T>(options[key]);
  });
  for (const auto& [argument, type, pads_with_nan, rounds_to_tf32] : params) {
    kernel.params.push_back(
        {argument, static_cast<runtime::ParamType>(type), pads_with_nan, rounds_to_tf32});
  }
  return make_executable(plan::compile_alone(kernel, make_cuda_compiler()), nullptr, nb::list(),
                         nb::none());
}

}  // namespace

nb::dict describe_call(const runtime::Executable& executable, const plan::Inspection* inspection,
                       std::span<const runtime::StepRecord> records,
                       const std::vector<int64_t>& values) {
  const runtime::Program& program = executable.program();
  const std::vector<plan::StepReport> reports =
      inspection != nullptr ? plan::report_steps(*inspection, records, values)
                            : std::vector<plan::StepReport>(records.size());
  nb::list steps;
  for (size_t i = 0; i < records.size(); ++i) {
    steps.append(describe_step(program, records[i], reports[i]));
  }
  nb::dict result;
  result["steps"] = steps;
  result["peak_bytes"] = plan::peak_bytes(program, values);
  return result;
}

nb::list describe_kernels(const plan::Inspection& inspection, const runtime::Program& program) {
  nb::list kernels;
  for (const plan::LoneKernel& kernel : plan::lone_kernels(inspection, program)) {
    nb::dict options;
    for_each_option(kernel.request, [&](const char* key, const auto& value) {
      if (!kernel.device.is_cpu() || key == std::string_view("contract")) options[key] = value;
    });
    std::vector<Param> params;
    params.reserve(kernel.params.size());
    for (const auto& [argument, type, pads_with_nan, rounds_to_tf32] : kernel.params) {
      params.emplace_back(argument, static_cast<int>(type), pads_with_nan, rounds_to_tf32);
    }
    nb::list buffers;
    for (const auto& [dtype, length] : kernel.buffers) {
      buffers.append(nb::make_tuple(name_of(dtype), length));
    }
    nb::dict result;
    result["name"] = kernel.name;
    result["text"] = kernel.request.ttir;
    result["device"] = cat(kernel.device);
    result["options"] = options;
    result["params"] = params;
    result["grid"] = kernel.grid;
    result["work"] = kernel.work;
    result["buffers"] = buffers;
    result["arguments"] = kernel.arguments;
    kernels.append(result);
  }
  return kernels;
}

void bind_inspection(nb::module_& module) {
  nb::class_<plan::Inspection>(module, "Inspection")
      .def_ro("seconds", &plan::Inspection::seconds, "What each pass took.")
      .def_prop_ro("written_inputs", &plan::written_inputs);
  module.def("compile_alone", &compile_alone);
}

}  // namespace tilefuse::bindings
