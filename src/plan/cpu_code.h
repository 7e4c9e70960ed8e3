#pragma once

#include <string_view>

#include "cpu/compile.h"
#include "runtime/store.h"

namespace tilefuse::plan {

/// As `cpu::compile`, but by way of `store` if there is one. `text` is the module's, as printed.
runtime::CpuCode cpu_code_for(const tile::Module& module, std::string_view text,
                              const cpu::Options& options, const runtime::Store* store);

}  // namespace tilefuse::plan
