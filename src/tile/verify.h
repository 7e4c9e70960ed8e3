#pragma once

#include <optional>
#include <string>

#include "tile/ir.h"

namespace tilefuse::tile {

/// Checks types, attributes, terminators and that definitions precede uses. Throws InternalError.
void verify(const Module& module);

/// Checks the types and attributes of one op.
void verify(const Function& function, const Op& op);

/// What `verify` would complain of, for callers whose input is not ours.
std::optional<std::string> find_fault(const Module& module);
std::optional<std::string> find_fault(const Function& function, const Op& op);

}  // namespace tilefuse::tile
