#include "schedule/matmul_blocks.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tilefuse::schedule {
namespace {

using sym::Expr;

// A slab of this many packed rows fits in half a second-level cache of 512 KB.
constexpr int64_t kMostRows = 288;
constexpr int64_t kMostColumns = 576;
// A single row is packed nowhere, and gains from long runs of memory.
constexpr int64_t kMostColumnsOfOneRow = 4096;
// Packing an element costs about as much as this many multiply-adds.
constexpr double kPackingCost = 5;

int64_t likely(const Expr& length) { return std::max<int64_t>(length.hint(), 1); }

/// The likely length, padded to whole units.
double padded(const Expr& length, int64_t unit) {
  const int64_t n = likely(length);
  const int64_t padding = length.constant() ? (unit - n % unit) % unit : unit / 2;
  return static_cast<double>(n + padding);
}

/// Only the right operand is prefetched and has its width padded to vectors. So a large operand
/// that meets few columns is better there, if the depth pays for transposing the result.
bool prefers_transpose(const fusion::Contraction& product) {
  constexpr int64_t kShallowest = 256;
  constexpr int64_t kCachedElements = int64_t{128} << 10;
  const sym::Exprs& sizes = product.result.layout.sizes;
  if (sizes[2] == 1) return true;
  const graph::Layout& left = product.rows.view.layout;
  const int64_t rows = likely(sizes[1]);
  const int64_t columns = likely(sizes[2]);
  const int64_t depth = likely(left.sizes[2]);
  return left.strides[2] == 1 && columns < std::min(rows, kMostRows) && depth >= kShallowest &&
         rows * depth > kCachedElements;
}

/// The length of even blocks of at most about `most`, whose number is a multiple of `ways`.
Expr block_of(const Side& side, int64_t most, int64_t ways) {
  const auto at_least_one = [](const Expr& n) { return sym::max(n, 1); };
  const auto& patches = side.factor.patches;
  const Expr unit = patches ? at_least_one(patches->across.positions) : side.unit;
  const Expr units = patches ? patches->down.positions : sym::ceil_div(side.length(), unit);
  const Expr count = at_least_one(sym::ceil_div(side.length(), most * ways)) * ways;
  return at_least_one(sym::ceil_div(units, count)) * unit;
}

/// Picks the blocks with which the busiest thread is done soonest.
void choose_blocks(Side& rows, Side& columns, int threads) {
  const int64_t most_columns = rows.length() == 1 ? kMostColumnsOfOneRow : kMostColumns;
  const int64_t batches = likely(rows.factor.view.layout.sizes[0]);
  double least = std::numeric_limits<double>::infinity();
  std::pair<Expr, Expr> best;
  for (int64_t down = 1; down <= threads; ++down) {
    rows.block = block_of(rows, kMostRows, down);
    for (int64_t across = 1; down * across <= threads; ++across) {
      columns.block = block_of(columns, most_columns, across);
      const int64_t programs = batches * likely(rows.blocks()) * likely(columns.blocks());
      const auto height = static_cast<double>(rows.block.hint());
      const auto width = static_cast<double>(columns.block.hint());
      const double cost = std::ceil(static_cast<double>(programs) / threads) *
                          (height * width + kPackingCost * (height + width));
      if (cost < least) {
        least = cost;
        best = {rows.block, columns.block};
      }
    }
  }
  std::tie(rows.block, columns.block) = best;
}

}  // namespace

// The model is a core that starts two multiply-adds and two loads in a cycle.
Units choose_units(const Expr& rows, const Expr& columns, DType dtype, const Processor& processor) {
  constexpr int kMostVectors = 4;
  constexpr int kTallest = 12;
  constexpr double kLatency = 4;
  constexpr double kOverhead = 0.2;
  constexpr double kLoadPressure = 0.02;
  double least = std::numeric_limits<double>::infinity();
  Units best;
  for (int vectors = 1; vectors <= kMostVectors; ++vectors) {
    // Besides the sums, registers hold one row of b and one element of a.
    const int tallest = std::min((processor.vector_registers - vectors - 1) / vectors, kTallest);
    for (int height = 1; height <= tallest; ++height) {
      const Units units{height, int64_t{vectors} * processor.vector_bytes / size_of(dtype)};
      const int loads = height + vectors;
      const double step = std::max({height * vectors / 2.0, loads / 2.0, kLatency}) + kOverhead +
                          kLoadPressure * loads;
      const double cycles = padded(rows, units.rows) * padded(columns, units.columns) * step /
                            static_cast<double>(units.rows * units.columns);
      if (cycles < least) {
        least = cycles;
        best = units;
      }
    }
  }
  return best;
}

Blocking choose_blocking(const fusion::Contraction& product, const Processor& processor) {
  Blocking blocking{{product.rows}, {product.columns}, prefers_transpose(product)};
  if (blocking.transposed) std::swap(blocking.left, blocking.right);
  const Units units = choose_units(blocking.left.length(), blocking.right.length(),
                                   product.result.layout.dtype, processor);
  blocking.left.unit = units.rows;
  blocking.right.unit = units.columns;
  choose_blocks(blocking.left, blocking.right, processor.threads);
  return blocking;
}

}  // namespace tilefuse::schedule
