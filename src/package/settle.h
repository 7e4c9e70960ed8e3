#pragma once

#include <span>
#include <string>

#include "package/manifest.h"

namespace tilefuse::package {

/// The config that a launch chose when it ran on the example inputs.
struct Tuned {
  int step = 0;
  std::string name;
  std::string label;
};

/// Leaves a Program nothing to tune or compile. Each launch keeps its fastest config, and gains
/// variants that serve all the sizes that the manifest admits.
///
/// `tuned` may come from the same graph as it was compiled for another processor.
void settle(runtime::Program& program, runtime::Specializer& specializer, const Manifest& manifest,
            std::span<const Tuned> tuned);

}  // namespace tilefuse::package
