#pragma once

#include <memory>

#include "cuda/compiler.h"
#include "graph/source.h"
#include "plan/options.h"
#include "runtime/program.h"

namespace tilefuse::plan {

struct Compiled {
  runtime::Program program;
  std::shared_ptr<runtime::Specializer> specializer;
};

/// The whole compiler.
Compiled compile(const graph::source::Graph& source, const Options& options,
                 std::shared_ptr<cuda::Compiler> cuda);

}  // namespace tilefuse::plan
