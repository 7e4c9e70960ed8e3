#include "cpu/compile.h"

#include "cpu/diagnostics.h"
#include "cpu/emit.h"
#include "cpu/machine.h"
#include "cpu/prepare.h"
#include "runtime/cpu_abi.h"

namespace tilefuse::cpu {
namespace {

runtime::CpuCode lower(const tile::Module& given, const Options& options, Output output) {
  const tile::Module module = prepare(given);
  const Analysis analysis(module.kernel());
  Plan plan = plan_nests(analysis);
  // Liveness needs the final nests, because a late use can make an early nest keep a value.
  const Storage storage = assign_storage(analysis, plan);

  Code code(options.target, runtime::cpu_abi::kEntrySymbol);
  Context context(code, module, analysis, storage, options);
  emit_kernel(context, plan);
  return {generate_machine_code(code.module(), options.target, output),
          std::move(context.failures)};
}

}  // namespace

runtime::CpuCode compile(const tile::Module& module, const Options& options) {
  return lower(module, options, Output::Object);
}

std::string compile_to_assembly(const tile::Module& module, const Options& options) {
  return lower(module, options, Output::Assembly).object;
}

std::vector<std::string> unchecked_accesses(const tile::Module& given) {
  const tile::Module module = prepare(given);
  return unchecked_accesses(module, Analysis(module.kernel()));
}

}  // namespace tilefuse::cpu
