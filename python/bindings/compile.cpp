#include "plan/compile.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/executable.h"
#include "bindings/module.h"
#include "plan/inspection.h"
#include "runtime/tuning_cache.h"

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

plan::Float32Math math_of(const std::string& precision) {
  using enum plan::Float32Math;
  return precision == "bf16" ? Bf16 : precision == "tf32" ? Tf32 : Exact;
}

nb::object compile(const graph::source::Graph& source, const nb::list& constants,
                   const nb::object& fallback, bool strict, bool kernel_fusion, int threads,
                   bool gpu_schedules, std::optional<bool> own_matmuls, const nb::object& observe,
                   std::shared_ptr<runtime::TuningCache> tuning,
                   std::shared_ptr<runtime::Store> store, std::optional<std::vector<int>> frozen,
                   bool benchmark_fusion, bool nan_check, bool ignore_infinity, bool trains,
                   std::vector<int> spare, const std::string& matmul_precision,
                   const std::string& convolution_precision) {
  plan::Options options{.strict = strict,
                        .kernel_fusion = kernel_fusion,
                        .threads = threads,
                        .gpu_schedules = gpu_schedules,
                        .own_matmuls = own_matmuls,
                        .tuning = std::move(tuning),
                        .store = std::move(store)};
  options.benchmark_fusion = benchmark_fusion;
  options.matmul_math = math_of(matmul_precision);
  options.convolution_math = math_of(convolution_precision);
  options.trains = trains;
  options.spare = std::move(spare);
  options.frozen = std::move(frozen);
  if (nan_check) {
    options.nan_check = ignore_infinity ? plan::NanCheck::Nan : plan::NanCheck::NanAndInfinity;
  }
  const auto inspection = std::make_shared<plan::Inspection>();
  options.inspection = inspection.get();
  if (!observe.is_none()) {
    options.observe = [&](const std::string& stage, const std::string& text) {
      const nb::gil_scoped_acquire acquired;
      observe(stage, text);
    };
  }
  const std::shared_ptr<cuda::Compiler> cuda = make_cuda_compiler();
  plan::Compiled compiled = [&] {
    const nb::gil_scoped_release released;
    return plan::compile(source, options, cuda);
  }();
  const auto load = [&](plan::Compiled& part) {
    return make_executable(std::move(part.program), std::move(part.specializer), constants,
                           fallback);
  };
  nb::object executable = load(compiled);
  executable.attr("inspection") = inspection;
  if (compiled.folding) executable.attr("folding") = load(*compiled.folding);
  return executable;
}

}  // namespace

void bind_compile(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "compile", &compile, "source"_a, "constants"_a, "fallback"_a, nb::kw_only(), "strict"_a,
      "kernel_fusion"_a, "threads"_a, "gpu_schedules"_a, "own_matmuls"_a.none(), "observe"_a.none(),
      "tuning"_a = nb::none(), "store"_a = nb::none(), "frozen"_a = nb::none(),
      "benchmark_fusion"_a = false, "nan_check"_a = false, "ignore_infinity"_a = false,
      "trains"_a = false, "spare"_a = std::vector<int>(), "matmul_precision"_a = "ieee",
      "convolution_precision"_a = "ieee",
      nb::sig("def compile(source: SourceGraph, constants: list, fallback: object, *, strict: "
              "bool, kernel_fusion: bool, threads: int, gpu_schedules: bool, own_matmuls: bool | "
              "None, observe: object, "
              "tuning: TuningCache | None = None, store: Store | None = None, frozen: list[int] | "
              "None = None, benchmark_fusion: bool = False, nan_check: bool = False, "
              "ignore_infinity: bool = False, trains: bool = False, spare: list[int] = ..., "
              "matmul_precision: str = 'ieee', convolution_precision: str = 'ieee') -> "
              "Executable"));
}

}  // namespace tilefuse::bindings
