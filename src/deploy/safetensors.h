#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/host.h"

namespace tilefuse::deploy {

/// Tensors of the plain host that point into `file`, which errors call `name`.
std::map<std::string, runtime::Tensor> read_safetensors(std::string_view file,
                                                        const std::string& name);

/// The tensors are contiguous, and on the CPU. The file is replaced all at once.
void write_safetensors(const std::filesystem::path& path,
                       const std::vector<std::pair<std::string, runtime::TensorInfo>>& tensors);

}  // namespace tilefuse::deploy
