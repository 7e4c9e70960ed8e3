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

/// A tile of offsets may stand for a stride, as in Factor. If `a` has one for its rows, the
/// attribute "run" is the length of its runs. With "packed", `b` is in dense panels of "columns".
/// "streamsLeft" and "likelyColumns" are only for speed.
void emit_matrix_product(Context& context, const tile::Op& op);

/// Streams `b` once, unpacked, if `a` is known to have very few rows. Returns false if it is not,
/// or if neither way of doing so fits the strides.
bool emit_rows_times_matrix(const MatrixProduct& p);

}  // namespace tilefuse::cpu
