#pragma once

#include "graph/graph.h"
#include "tile/builder.h"

/// The graph's scalar ops, as tile ops. Both targets share these.
namespace tilefuse::schedule {

/// `op` on operands of type `dtype`. Casts and Divisor have functions of their own.
tile::Value emit_op(tile::Builder& b, graph::ScalarOp op, DType dtype,
                    const tile::Values& operands);

tile::Value emit_cast(tile::Builder& b, tile::Value value, DType from, DType to);

/// A number that is known while compiling, converted as `emit_cast` would convert it.
tile::Value emit_literal(tile::Builder& b, const graph::Scalar& number, DType dtype);

/// TTIR's word for the atomic form of Add, Min or Max.
const char* atomic_name(graph::ScalarOp op, DType dtype);

}  // namespace tilefuse::schedule
