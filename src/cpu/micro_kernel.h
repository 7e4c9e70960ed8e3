#pragma once

#include <functional>
#include <vector>

#include "cpu/code.h"

namespace tilefuse::cpu {

/// A block of a product that fits in registers.
struct RegisterBlock {
  int rows;
  int vectors;  ///< In a row.
  Ty vector;

  int columns() const { return vectors * vector.lanes; }
};

/// The block that keeps the most multiply-adds in flight, no wider than `columns` needs.
RegisterBlock choose_register_block(const Target& target, Ty element, int64_t columns);

/// Strides are in elements.
struct MatrixView {
  Val data;
  Val row_stride;
  Val column_stride;
};

/// A block's vectors, by row.
using Accumulators = std::vector<Vals>;

/// The address of the left operand's element in a row, at a step of depth.
using LeftElements = std::function<Val(int row, Val step)>;

LeftElements elements_of(const MatrixView& matrix, int element_bytes);

/// A block's sums, as a loop over the depth carries them.
class RunningSums {
 public:
  RunningSums(const RegisterBlock& block, const Accumulators& initial);

  /// Adds the terms of one step, whose row of the right operand is at `b_row`.
  void add(const LeftElements& a, Val step, Val b_row) const;
  void add(const Accumulators& terms) const;
  Accumulators get() const;

 private:
  RegisterBlock block_;
  std::vector<std::vector<Variable>> sums_;
};

/// Adds to `sums` the product of `block.rows` x `depth` elements of `a` and `depth` x
/// `block.columns()` elements of `b`, whose columns must be adjacent.
Accumulators multiply_block(const RegisterBlock& block, const MatrixView& a, const MatrixView& b,
                            Val depth, const Accumulators& sums);

}  // namespace tilefuse::cpu
