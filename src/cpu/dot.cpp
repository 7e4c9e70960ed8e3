#include "cpu/dot.h"

#include <algorithm>
#include <array>
#include <bit>

#include "cpu/memory.h"
#include "cpu/micro_kernel.h"
#include "support/error.h"

namespace tilefuse::cpu {
namespace {

constexpr int64_t kResidentBytes = 16 << 10;

/// `out = a * b + c` on dense matrices. `out` may be `c`.
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Val a;
  Val b;
  Val c;
  Val out;
  const std::vector<Forecast>& prefetches;
};

/// Spreads the prefetches evenly over a product's whole blocks. This is block `turn` of `turns`.
void prefetch_share(const Product& p, Val turn, int64_t turns) {
  Code& code = turn.code();
  for (const Forecast& forecast : p.prefetches) {
    const int64_t rows = forecast.shape[0];
    const int64_t row_bytes = forecast.shape[1] * forecast.element_bytes;
    const int64_t share = (rows + turns - 1) / turns;
    const int64_t period =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(turns / rows, 1)));
    const Val first = (turn >> std::countr_zero<uint64_t>(period)) * share;
    code.when(equal(turn & (period - 1), 0) & (first < rows), [&] {
      code.loop(code.index(0), code.index(share), 1, [&](Val i) {
        const Val row = code.offset(forecast.start, (first + i) * forecast.strides[0]);
        for (int64_t at = 0; at < row_bytes; at += Prefetcher::kLineBytes)
          code.prefetch(code.offset(row, at));
        code.prefetch(code.offset(row, row_bytes - 1));
      });
    });
  }
}

/// The last `spare` lanes of each row of the block lie past the matrix.
void emit_block(const Product& p, const RegisterBlock& block, Val row, Val column, int spare) {
  Code& code = row.code();
  const int lanes = block.vector.lanes;
  const int bytes = block.vector.element_bytes();
  const Val corner = (row * p.columns + column) * bytes;
  const auto at = [&](Val matrix, int r, int v) {
    return code.offset(code.offset(matrix, corner), (r * p.columns + int64_t{v} * lanes) * bytes);
  };

  Accumulators sums(block.rows);
  for (int r = 0; r < block.rows; ++r) {
    for (int v = 0; v < block.vectors; ++v)
      sums[r].push_back(code.load(block.vector, at(p.c, r, v)));
  }
  const Val one = code.index(1);
  sums = multiply_block(
      block, {code.offset(p.a, row * (p.depth * bytes)), code.index(p.depth), one},
      {code.offset(p.b, column * bytes), code.index(p.columns), one}, code.index(p.depth), sums);
  for (int r = 0; r < block.rows; ++r) {
    for (int v = 0; v < block.vectors; ++v) {
      const bool partial = spare > 0 && v == block.vectors - 1;
      store_scratch(sums[r][v], at(p.out, r, v),
                    partial ? code.iota(kI32.with_lanes(lanes)) < lanes - spare : Val());
    }
  }
}

/// `count` pieces of `size`, from `begin` on.
struct Run {
  int64_t begin;
  int size;
  int64_t count;
};

std::array<Run, 2> cut_rows(int64_t rows, int size) {
  const int rest = static_cast<int>(rows % size);
  // Too few rows leave the multipliers idle, so a short last block takes rows from the one before.
  if (rest > 0 && 2 * rest < size && rows > size && (rest + size) % 2 == 0) {
    return {Run{0, size, rows / size - 1}, Run{rows - rest - size, (rest + size) / 2, 2}};
  }
  return {Run{0, size, rows / size}, Run{rows - rest, rest, rest > 0 ? 1 : 0}};
}

std::array<Run, 2> cut_columns(int64_t columns, int size) {
  const int rest = static_cast<int>(columns % size);
  return {Run{0, size, columns / size}, Run{columns - rest, rest, rest > 0 ? 1 : 0}};
}

void emit_product(const Product& p, Ty element) {
  Code& code = p.a.code();
  const RegisterBlock largest = choose_register_block(code.target(), element, p.columns);
  const std::array row_runs = cut_rows(p.rows, largest.rows);
  const std::array column_runs = cut_columns(p.columns, largest.columns());
  // If all of b stays in the first-level cache, a and c pass through it once and in order.
  // Otherwise one panel of b stays there at a time.
  const bool rows_outside = p.depth * p.columns * element.element_bytes() <= kResidentBytes;

  const auto emit_run = [&](const Run& rows, const Run& columns, Val row, Val column) {
    const int lanes = largest.vector.lanes;
    const RegisterBlock block{rows.size, (columns.size + lanes - 1) / lanes, largest.vector};
    emit_block(p, block, row * rows.size + rows.begin, column * columns.size + columns.begin,
               block.columns() - columns.size);
  };
  for (const Run& outer : rows_outside ? row_runs : column_runs) {
    code.loop(code.index(0), code.index(outer.count), 1, [&](Val i) {
      for (const Run& inner : rows_outside ? column_runs : row_runs) {
        code.loop(code.index(0), code.index(inner.count), 1, [&](Val j) {
          if (outer.begin == 0 && inner.begin == 0)
            prefetch_share(p, i * inner.count + j, outer.count * inner.count);
          rows_outside ? emit_run(outer, inner, i, j) : emit_run(inner, outer, j, i);
        });
      }
    });
  }
}

}  // namespace

void emit_dot(Context& context, const tile::Op& op, const std::vector<Forecast>& prefetches) {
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
    emit_product(
        {rows, columns, depth, matrix(context[op.operands[0]], rows * depth),
         matrix(context[op.operands[1]], depth * columns),
         matrix(context[op.operands[2]], rows * columns), matrix(out, rows * columns), prefetches},
        register_type(type));
  });
  context[op.results[0]] = out;
}

}  // namespace tilefuse::cpu
