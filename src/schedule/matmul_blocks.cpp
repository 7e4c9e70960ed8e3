#include "schedule/matmul_blocks.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tilefuse::schedule {
namespace {

using sym::Expr;

// A slab of this many packed lines fits in half a second-level cache of 512 KB.
constexpr int64_t kMostResident = 288;
constexpr int64_t kMostStreamed = 576;
// So few rows are multiplied without packing.
constexpr int64_t kFewRows = 4;
// Up to this many rows, a product waits for memory, and gains from long runs of it.
constexpr int64_t kThin = 12;
constexpr int64_t kMostColumnsOfThin = 4096;
// Packing an element costs about as much as this many multiply-adds.
constexpr double kPackingCost = 5;
constexpr int kTallest = 12;
constexpr int kTallestInPlace = 8;

int64_t likely(const Expr& length) { return std::max<int64_t>(length.hint(), 1); }

/// The likely length, padded to whole units.
double padded(const Expr& length, int64_t unit) {
  const int64_t n = likely(length);
  const int64_t padding = length.constant() ? (unit - n % unit) % unit : unit / 2;
  return static_cast<double>(n + padding);
}

bool is_few(const Expr& rows) { return rows.constant().value_or(kFewRows + 1) <= kFewRows; }

/// Whether the micro-kernel can read it as its left operand without packing it.
bool has_contiguous_lines(const fusion::Factor& factor) {
  return factor.patches ? factor.patches->channels_last : factor.view.layout.strides[2] == 1;
}

/// A register block, and the cycles that a step of depth takes with it over the whole product.
struct Fit {
  Units units;
  double cycles = std::numeric_limits<double>::infinity();
};

// The model is a core that starts two multiply-adds and two loads in a cycle.
Fit fit_units(const Expr& rows, const Expr& columns, int64_t lanes, const Processor& processor,
              int most_height, int64_t only_columns = 0) {
  constexpr int kMostVectors = 4;
  constexpr double kLatency = 4;
  constexpr double kOverhead = 0.2;
  constexpr double kLoadPressure = 0.02;
  Fit best;
  for (int vectors = 1; vectors <= kMostVectors; ++vectors) {
    if (only_columns != 0 && only_columns != vectors * lanes) continue;
    // Besides the sums, registers hold one row of b and one element of a.
    const int tallest = std::min((processor.vector_registers - vectors - 1) / vectors, most_height);
    for (int height = 1; height <= tallest; ++height) {
      const Units units{height, vectors * lanes};
      const int loads = height + vectors;
      const double step = std::max({height * vectors / 2.0, loads / 2.0, kLatency}) + kOverhead +
                          kLoadPressure * loads;
      const double cycles = padded(rows, units.rows) * padded(columns, units.columns) * step /
                            static_cast<double>(units.rows * units.columns);
      if (cycles < best.cycles) best = {units, cycles};
    }
  }
  return best;
}

/// Sets the units of a product that is computed this way round, and returns its cycles for each
/// step of depth.
double fit(Blocking& blocking, const Processor& processor, bool packs_ahead) {
  // The cycles to move one vector, as it is or transposed.
  constexpr double kCopy = 1.5;
  constexpr double kTranspose = 7;
  constexpr double kTransposeResult = 12;
  const auto& [left, right, transposed, streams_left] = blocking;
  const graph::Layout& layout = left.factor.view.layout;
  const int64_t lanes = processor.vector_bytes / size_of(layout.dtype);
  const int64_t rows = likely(left.length());
  const int64_t columns = likely(right.length());
  const bool is_contiguous = has_contiguous_lines(left.factor);
  blocking.streams_left = is_contiguous && rows > columns;

  // Rows that are read where they lie need a register each for their address.
  const bool reads_in_place = is_contiguous && (streams_left || packs_ahead || left.factor.patches);
  const Fit best = fit_units(left.length(), right.length(), lanes, processor,
                             reads_in_place ? kTallestInPlace : kTallest, right.factor.panel);
  blocking.left.unit = best.units.rows;
  blocking.right.unit = best.units.columns;

  const auto vectors = [&](int64_t count) {
    return static_cast<double>(count) / static_cast<double>(lanes);
  };
  const auto blocks = [](int64_t length, int64_t most) {
    return std::ceil(static_cast<double>(length) / static_cast<double>(most));
  };
  double cycles = best.cycles;
  cycles += vectors(columns) * blocks(rows, streams_left ? kMostStreamed : kMostResident) *
            (has_contiguous_lines(right.factor) ? kTranspose : kCopy);
  if (!reads_in_place) cycles += vectors(rows) * blocks(columns, kMostStreamed) * 2 * kCopy;
  if (transposed) {
    cycles +=
        vectors(rows * columns) * kTransposeResult / static_cast<double>(likely(layout.sizes[2]));
  }
  return cycles;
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

/// The blocks of the left and the right side with which the busiest thread is done soonest.
std::pair<Expr, Expr> best_blocks(Blocking blocking, int64_t batches, int threads) {
  Side& rows = blocking.left;
  Side& columns = blocking.right;
  // The operand that stays in the cache gets the shorter side.
  const int64_t most_rows = blocking.streams_left ? kMostStreamed : kMostResident;
  int64_t most_columns = blocking.streams_left ? kMostResident : kMostStreamed;
  if (likely(rows.length()) <= kThin && columns.factor.panel == 0)
    most_columns = kMostColumnsOfThin;
  double least = std::numeric_limits<double>::infinity();
  std::pair<Expr, Expr> best;
  for (int64_t down = 1; down <= threads; ++down) {
    rows.block = block_of(rows, most_rows, down);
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
  return best;
}

void choose_blocks(Blocking& blocking, int threads) {
  const Expr& batches = blocking.left.factor.view.layout.sizes[0];
  const auto [rows, columns] = best_blocks(blocking, likely(batches), threads);
  blocking.left.block = rows;
  blocking.right.block = columns;

  // Blocks that suit the likely batch would leave threads idle in a call with a smaller one.
  const int64_t enough = std::min<int64_t>(likely(batches), threads);
  const int64_t fewest = std::max<int64_t>(batches.range().lo, 1);
  if (fewest >= enough) return;
  const auto [fewer_rows, fewer_columns] = best_blocks(blocking, fewest, threads);
  const Expr is_small = sym::less(batches, enough);
  blocking.left.block = sym::max(sym::select(is_small, fewer_rows, rows), 1);
  blocking.right.block = sym::max(sym::select(is_small, fewer_columns, columns), 1);
}

/// The library sums each plane of a volume's patch by itself, which rounds less if those are short.
int64_t longest_sum_of(const fusion::Factor& factor) {
  constexpr int64_t kFewestTerms = 32;
  constexpr int64_t kMostTerms = 128;
  const auto& patches = factor.patches;
  if (!patches || patches->deep.taps == 1) return 0;
  const int64_t plane = likely(patches->channels * patches->down.taps * patches->across.taps);
  return plane > kMostTerms ? 0 : std::max(plane, kFewestTerms);
}

}  // namespace

Units choose_units(const Expr& rows, const Expr& columns, DType dtype, const Processor& processor) {
  return fit_units(rows, columns, processor.vector_bytes / size_of(dtype), processor, kTallest)
      .units;
}

Tactics Blocking::tactics() const {
  const auto likely_part = [](const Side& side) {
    return std::min(side.block.hint(), side.length().hint());
  };
  return {{left.unit, right.unit},
          likely_part(left),
          likely_part(right),
          streams_left,
          longest_sum_of(left.factor)};
}

Blocking choose_blocking(const fusion::Contraction& product, const Processor& processor) {
  const bool is_packed = product.columns.panel != 0;
  Blocking blocking{{product.rows}, {product.columns}};
  const double cycles = fit(blocking, processor, is_packed);
  // Only the left operand can be channels-last patches, and only the right one packed.
  if (!is_packed && !product.rows.patches) {
    Blocking turned{{product.columns}, {product.rows}, /*transposed=*/true};
    const bool is_faster = fit(turned, processor, false) < cycles;
    const Expr& rows = blocking.left.length();
    const Expr& columns = blocking.right.length();
    if (is_few(columns) ? likely(columns) < likely(rows) : !is_few(rows) && is_faster)
      blocking = turned;
  }
  choose_blocks(blocking, processor.threads);
  return blocking;
}

int64_t panel_width(const fusion::Contraction& product, const Processor& processor) {
  Blocking blocking{{product.rows}, {product.columns}};
  fit(blocking, processor, /*packs_ahead=*/true);
  return blocking.right.unit;
}

}  // namespace tilefuse::schedule
