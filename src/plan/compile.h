#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cuda/compiler.h"
#include "graph/source.h"
#include "runtime/program.h"

namespace tilefuse::plan {

struct Options {
  /// Whether an op that would fall back to the host is an error.
  bool strict = false;
  /// How many CPU threads compile kernels, and later run them.
  int threads = 1;
  /// If it is set, it is given the text of each stage, under the stage's name.
  std::function<void(const std::string& stage, const std::string& text)> observe;
};

struct Compiled {
  runtime::Program program;
  std::shared_ptr<runtime::Specializer> specializer;
};

/// The whole compiler.
Compiled compile(const graph::source::Graph& source, const Options& options,
                 std::shared_ptr<cuda::Compiler> cuda);

}  // namespace tilefuse::plan
