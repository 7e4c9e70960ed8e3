#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tile/ir.h"

namespace tilefuse::tile {

/// What `parse` refuses to exceed.
namespace limits {
constexpr size_t kTextBytes = size_t{64} << 20;
constexpr int kNesting = 100;  ///< Of regions, of pointer types and of locations.
constexpr int kRank = 32;
constexpr int64_t kTileElements = int64_t{1} << 30;
constexpr size_t kFunctions = 1024;
constexpr size_t kBlocks = 1024;     ///< In one region.
constexpr size_t kAttributes = 256;  ///< In one dictionary.
}  // namespace limits

/// Reads TTIR as Triton prints it, and what `print` writes. Throws a UserError that gives the
/// line if the text is malformed. The result has been verified.
///
/// An op's location is the innermost line outside Triton's own library.
Module parse(std::string_view text);

/// TTIR that Triton reads, unless the module has ops or types of our own.
std::string print(const Module& module);

}  // namespace tilefuse::tile
