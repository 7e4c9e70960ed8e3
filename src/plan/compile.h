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
  /// With frozen weights, computes what depends on them alone, if anything does. It takes the
  /// source's inputs and constants, and `program` takes its outputs after the source's inputs.
  /// Neither binds a weight that it does not read.
  std::shared_ptr<Compiled> folding = {};
};

/// The whole compiler.
Compiled compile(const graph::source::Graph& source, Options options,
                 const std::shared_ptr<cuda::Compiler>& cuda);

}  // namespace tilefuse::plan
