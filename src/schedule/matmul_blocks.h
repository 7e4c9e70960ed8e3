#pragma once

#include "fusion/contraction.h"
#include "schedule/matmul.h"

/// Cuts a matrix product into blocks for programs, and those into blocks for registers.
namespace tilefuse::schedule {

/// The rows or the columns of a product, and the operand that runs along them.
struct Side {
  fusion::Factor factor;
  int64_t unit = 1;     ///< How much of it the registers hold.
  sym::Expr block = 1;  ///< How much of it a program takes. Of patches, whole rows of positions.

  const sym::Expr& length() const { return factor.view.layout.sizes[1]; }
  sym::Expr blocks() const { return sym::ceil_div(length(), block); }
};

/// The size of a register block.
struct Units {
  int64_t rows = 1;
  int64_t columns = 1;
};

/// The one that takes the fewest cycles for a product of this size, with its padding.
Units choose_units(const sym::Expr& rows, const sym::Expr& columns, DType dtype,
                   const Processor& processor);

/// How a Product is best run.
struct Tactics {
  Units units;
  int64_t likely_rows = 1;
  int64_t likely_columns = 1;
  /// Whether the left operand is the one to prefetch, while the right one stays in the cache.
  bool streams_left = false;
  /// Unless it is 0, sums start from zero again after this many terms, sooner than they would.
  int64_t longest_sum = 0;
};

struct Blocking {
  Side left;
  Side right;
  /// Whether the product is computed as its own transpose, so that `left` is its columns.
  bool transposed = false;
  bool streams_left = false;

  Tactics tactics() const;
};

Blocking choose_blocking(const fusion::Contraction& product, const Processor& processor);

}  // namespace tilefuse::schedule
