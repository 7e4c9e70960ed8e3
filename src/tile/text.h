#pragma once

#include <string>
#include <string_view>

#include "tile/ir.h"

namespace tilefuse::tile {

/// Reads TTIR as Triton prints it, and what `print` writes. Throws a UserError that gives the
/// line if the text is malformed.
Module parse(std::string_view text);

/// TTIR that Triton reads, unless the module has ops or types of our own.
std::string print(const Module& module);

}  // namespace tilefuse::tile
