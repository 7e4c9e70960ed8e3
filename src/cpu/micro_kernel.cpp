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

LeftElements elements_of(const MatrixView& matrix, int element_bytes) {
  return [=](int row, Val step) {
    Code& code = step.code();
    const Val column = code.offset(matrix.data, step * (matrix.column_stride * element_bytes));
    return code.offset(column, matrix.row_stride * (row * element_bytes));
  };
}

RunningSums::RunningSums(const RegisterBlock& block, const Accumulators& initial) : block_(block) {
  for (const Vals& row : initial) sums_.emplace_back(row.begin(), row.end());
}

void RunningSums::add(const LeftElements& a, Val step, Val b_row) const {
  Code& code = step.code();
  const int vector_bytes = block_.vector.lanes * block_.vector.element_bytes();
  // LLVM would gather the loads of several steps in one place, and then spill them.
  code.keep_order();
  Vals right;
  for (int v = 0; v < block_.vectors; ++v) {
    right.push_back(code.load(block_.vector, code.offset(b_row, v * vector_bytes)));
  }
  for (int row = 0; row < block_.rows; ++row) {
    const Val left = code.load(block_.vector.element(), a(row, step));
    for (int v = 0; v < block_.vectors; ++v) {
      sums_[row][v].set(mul_add(left, right[v], sums_[row][v].get()));
    }
  }
}

void RunningSums::add(const Accumulators& terms) const {
  for (int row = 0; row < block_.rows; ++row) {
    for (int v = 0; v < block_.vectors; ++v) sums_[row][v].set(sums_[row][v].get() + terms[row][v]);
  }
}

Accumulators RunningSums::get() const {
  Accumulators result(block_.rows);
  for (int row = 0; row < block_.rows; ++row) {
    for (const Variable& sum : sums_[row]) result[row].push_back(sum.get());
  }
  return result;
}

Accumulators multiply_block(const RegisterBlock& block, const MatrixView& a, const MatrixView& b,
                            Val depth, const Accumulators& sums) {
  Code& code = depth.code();
  const int bytes = block.vector.element_bytes();
  const RunningSums running(block, sums);
  const LeftElements left = elements_of(a, bytes);
  const int unroll = depth.known().value_or(1) % 16 == 0 ? 4 : 1;
  code.loop(code.index(0), depth, unroll, [&](Val k) {
    for (int i = 0; i < unroll; ++i) {
      running.add(left, k + i, code.offset(b.data, (k + i) * (b.row_stride * bytes)));
    }
  });
  return running.get();
}

}  // namespace tilefuse::cpu
