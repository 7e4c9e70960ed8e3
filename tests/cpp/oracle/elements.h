#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tile/ir.h"

namespace tilefuse::oracle {

/// One number or pointer, as its bits with zeros above them.
using Bits = uint64_t;

int size_in_bytes(const tile::Type& element);
Bits truncate(const tile::Type& element, uint64_t bits);
/// An I1 that is set gives -1.
int64_t to_signed(tile::Scalar scalar, Bits bits);

/// One element of the result of an elementwise op.
Bits evaluate(const tile::Function& function, const tile::Op& op, std::span<const Bits> operands);

/// What an AtomicRmw of this kind leaves in memory.
Bits update(std::string_view kind, tile::Scalar scalar, Bits old, Bits value);

}  // namespace tilefuse::oracle
