#pragma once

#include "cpu/context.h"
#include "cpu/packing.h"

namespace tilefuse::cpu {

/// `out = a * b`, where `out` is dense scratch.
struct MatrixProduct {
  Factor a;
  Factor b;
  Val rows;
  Val columns;
  Val depth;
  Val out;
};

void emit_matrix_product(Context& context, const tile::Op& op);

/// Streams `b` once, unpacked, if `a` is one row. Returns false if it is not, or if neither way of
/// doing so fits the strides.
bool emit_row_times_matrix(const MatrixProduct& p);

}  // namespace tilefuse::cpu
