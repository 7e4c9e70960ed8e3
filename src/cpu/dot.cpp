#include "cpu/dot.h"

#include "cpu/memory.h"
#include "cpu/micro_kernel.h"
#include "support/error.h"

namespace tilefuse::cpu {
namespace {

/// `out = a * b + c` on dense matrices. `out` may be `c`.
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Val a;
  Val b;
  Val c;
  Val out;
};

/// The last `spare` lanes of each row of the block lie past the matrix.
void emit_block(const Product& p, const RegisterBlock& block, Val row, Val column, int spare) {
  Code& code = row.code();
  const int lanes = block.vector.lanes;
  const int bytes = block.vector.element_bytes();
  const Val corner = (row * p.columns + column) * bytes;
  const auto at = [&](Val matrix, int r, int v) {
    return code.offset(code.offset(matrix, corner), (r * p.columns + v * lanes) * bytes);
  };

  Accumulators sums(block.rows);
  for (int r = 0; r < block.rows; ++r) {
    for (int v = 0; v < block.vectors; ++v) sums[r].push_back(code.load(block.vector, at(p.c, r, v)));
  }
  const Val one = code.index(1);
  sums = multiply_block(block, {code.offset(p.a, row * (p.depth * bytes)), code.index(p.depth), one},
                        {code.offset(p.b, column * bytes), code.index(p.columns), one},
                        code.index(p.depth), sums);
  for (int r = 0; r < block.rows; ++r) {
    for (int v = 0; v < block.vectors; ++v) {
      const bool partial = spare > 0 && v == block.vectors - 1;
      store_scratch(sums[r][v], at(p.out, r, v),
                    partial ? code.iota(kI32.with_lanes(lanes)) < lanes - spare : Val());
    }
  }
}

/// One panel of `b` stays in the first-level cache while the rows of `a` pass by.
void emit_panel(const Product& p, RegisterBlock block, Val column, int spare) {
  Code& code = column.code();
  // Too few rows leave the multipliers idle, so a short last block takes rows from the one before.
  int64_t rest = p.rows % block.rows;
  int rest_rows = static_cast<int>(rest);
  if (rest > 0 && 2 * rest < block.rows && p.rows > block.rows && (rest + block.rows) % 2 == 0) {
    rest += block.rows;
    rest_rows = static_cast<int>(rest / 2);
  }
  const auto emit_rows = [&](int64_t begin, int64_t end) {
    code.loop(code.index(begin), code.index(end), block.rows,
              [&](Val row) { emit_block(p, block, row, column, spare); });
  };
  emit_rows(0, p.rows - rest);
  block.rows = rest_rows;
  emit_rows(p.rows - rest, p.rows);
}

void emit_product(const Product& p, Ty element) {
  Code& code = p.a.code();
  RegisterBlock block = choose_register_block(code.target(), element, p.columns);
  const int64_t whole = p.columns - p.columns % block.columns();
  code.loop(code.index(0), code.index(whole), block.columns(),
            [&](Val column) { emit_panel(p, block, column, 0); });
  if (whole == p.columns) return;
  const int rest = static_cast<int>(p.columns - whole);
  block.vectors = (rest + block.vector.lanes - 1) / block.vector.lanes;
  emit_panel(p, block, code.index(whole), block.columns() - rest);
}

}  // namespace

void emit_dot(Context& context, const tile::Op& op) {
  Code& code = context.code;
  const tile::Type& type = context.type(op.results[0]);
  const tile::Shape& left = context.type(op.operands[0]).shape;
  TF_CHECK(static_size(type.shape) && static_size(left), "a Dot has a run-time extent");
  const int64_t rows = type.shape[type.rank() - 2];
  const int64_t columns = type.shape.back();
  const int64_t depth = left.back();
  const Val out = context.allocate(op.results[0]);

  const int64_t batches = *static_size(type.shape) / (rows * columns);
  code.loop(code.index(0), code.index(batches), 1, [&](Val batch) {
    const auto matrix = [&](Val buffer, int64_t elements) {
      return code.offset(buffer, batch * (elements * element_bytes(type)));
    };
    emit_product({rows, columns, depth, matrix(context[op.operands[0]], rows * depth),
                  matrix(context[op.operands[1]], depth * columns),
                  matrix(context[op.operands[2]], rows * columns), matrix(out, rows * columns)},
                 register_type(type));
  });
  context[op.results[0]] = out;
}

}  // namespace tilefuse::cpu
