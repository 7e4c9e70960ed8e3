#pragma once

#include "tile/builder.h"

/// The parts of expand_rare_ops.
namespace tilefuse::tile::expand {

/// Turns branches between blocks into nested If ops.
void structure_branches(Function& function);

/// Leaves only the kernel. Every function must have one block.
void inline_calls(Module& module);

/// Applies a MapElementwise's region, which must have one block, to whole tiles.
Values map_elementwise(Builder& builder, const Module& module, const Op& op);

Value dot_scaled(Builder& builder, const Op& op);

/// Whether any element of an I1 tile is set.
Value any_of(Builder& builder, Value flags);

Value logical_not(Builder& builder, Value flags);

/// Converts between any two float types, rounding to nearest.
Value convert_float(Builder& builder, Value value, Scalar to);

}  // namespace tilefuse::tile::expand
