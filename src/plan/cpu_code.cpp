#include "plan/cpu_code.h"

#include "runtime/serialize.h"
#include "support/text.h"

namespace tilefuse::plan {

runtime::CpuCode cpu_code_for(const tile::Module& module, std::string_view text,
                              const cpu::Options& options, const runtime::Store* store) {
  if (store == nullptr) return cpu::compile(module, options);
  // Unpacked, so that this stops compiling when a field is added and the key lacks it.
  const auto& [target, contract, check_bounds] = options;
  const auto& [triple, processor, features] = target;
  const std::string key =
      cat("cpu ", triple, ' ', processor, ' ', features, ' ', contract, check_bounds, '\n', text);
  if (const std::optional<std::string> stored = store->get(key)) {
    return std::get<runtime::CpuCode>(runtime::deserialize_kernel(*stored).code);
  }
  runtime::CpuCode code = cpu::compile(module, options);
  store->put(key, runtime::serialize(runtime::Kernel{.code = code}));
  return code;
}

}  // namespace tilefuse::plan
