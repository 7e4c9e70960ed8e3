#pragma once

#include <optional>
#include <string>

namespace tilefuse::cuda {

/// The kernel as one that Hopper may start while the one before it ends, if it can be. It waits for
/// that one before it touches memory, and then lets the next one start in its turn.
///
/// This edits the text, so that it also serves kernels that the tile IR cannot hold.
std::optional<std::string> starting_early(std::string ttir, int architecture, bool cooperative);

}  // namespace tilefuse::cuda
