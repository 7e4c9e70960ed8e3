#pragma once

#include <vector>

#include "tile/ir.h"

/// A user's kernel is compiled with leave to fuse multiplies with adds and, on a GPU, to flush
/// denormals in library functions. What is spliced into it must round as it did by itself.
namespace tilefuse::splice {

/// Marks the ops as exempt from both.
void keep_rounding(std::vector<tile::Op>& ops);

/// Marks the products that may be this value, which used to be rounded by going through memory.
void round_products(tile::Function& function, tile::Value value);

/// Triton knows no such marks, so this rewrites the ops and the option to the same effect.
void spell_out_rounding(tile::Function& function, bool& flush_denormals);

}  // namespace tilefuse::splice
