#include "cpu/micro_kernel.h"

#include <algorithm>
#include <bit>

namespace tilefuse::cpu {

RegisterBlock choose_register_block(const Target& target, Ty element, int64_t columns) {
  const auto lanes = static_cast<int>(std::min<uint64_t>(
      target.vector_bytes() / element.element_bytes(), std::bit_ceil<uint64_t>(columns)));
  const int widest = target.vector_registers() / 8;
  const auto vectors = static_cast<int>(std::min<int64_t>(widest, (columns + lanes - 1) / lanes));
  // Besides the sums, registers hold one row of b and two elements of a.
  const int rows = std::min((target.vector_registers() - vectors - 2) / vectors, 8);
  return {rows, vectors, element.with_lanes(lanes)};
}

Accumulators multiply_block(const RegisterBlock& block, const MatrixView& a, const MatrixView& b,
                            Val depth, const Accumulators& sums) {
  Code& code = depth.code();
  const int bytes = block.vector.element_bytes();
  std::vector<std::vector<Variable>> variables;
  for (const Vals& row : sums) variables.emplace_back(row.begin(), row.end());

  const auto step = [&](Val k) {
    const Val a_column = code.offset(a.data, k * (a.column_stride * bytes));
    const Val b_row = code.offset(b.data, k * (b.row_stride * bytes));
    Vals right;
    for (int v = 0; v < block.vectors; ++v) {
      right.push_back(code.load(block.vector, code.offset(b_row, v * block.vector.lanes * bytes)));
    }
    for (int row = 0; row < block.rows; ++row) {
      const Val left =
          code.load(block.vector.element(), code.offset(a_column, a.row_stride * (row * bytes)));
      for (int v = 0; v < block.vectors; ++v) {
        variables[row][v].set(mul_add(left, right[v], variables[row][v].get()));
      }
    }
  };
  const int unroll = depth.known().value_or(1) % 16 == 0 ? 4 : 1;
  code.loop(code.index(0), depth, unroll, [&](Val k) {
    for (int i = 0; i < unroll; ++i) step(k + i);
  });

  Accumulators result(block.rows);
  for (int row = 0; row < block.rows; ++row) {
    for (const Variable& variable : variables[row]) result[row].push_back(variable.get());
  }
  return result;
}

}  // namespace tilefuse::cpu
