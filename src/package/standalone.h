#pragma once

#include <filesystem>

#include "package/host/plain_host.h"
#include "package/model.h"

namespace tilefuse::package {

/// A model with the host that it runs under where there is no framework.
struct Standalone {
  /// With 0 `threads`, there is one for each core.
  Standalone(const std::filesystem::path& path, int threads, int gpu);

  /// As Instance::run on this thread's stream, but numbers come back as tensors of rank 0.
  std::vector<runtime::Tensor> run(Instance& instance, std::span<const runtime::Value> inputs);

  PlainHost host;
  runtime::ArenaPool arenas;
  Model model;
};

}  // namespace tilefuse::package
