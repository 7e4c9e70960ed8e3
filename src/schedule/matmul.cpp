// A program multiplies one block of the result over the whole depth, and runs the nest on it while
// it is in the cache. Programs share nothing, so each packs what it needs of both operands.

#include "schedule/matmul.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "fusion/matmul.h"
#include "schedule/cpu_emitter.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {
namespace {

using fusion::Axis;
using sym::Expr;
using tile::OpKind;
using tile::Value;

// A slab of this many packed rows fits in half a second-level cache of 512 KB.
constexpr int64_t kMostRows = 288;
constexpr int64_t kMostColumns = 576;
// A single row is packed nowhere, and gains from long runs of memory.
constexpr int64_t kMostColumnsOfOneRow = 4096;
// Packing an element costs about as much as this many multiply-adds.
constexpr double kPackingCost = 5;

/// The rows or the columns of the product, and the operand that runs along them.
struct Side {
  Axis axis;
  graph::TensorId tensor = 0;
  graph::Layout layout;  ///< Its axes are the batch, this one and the depth.
  int64_t unit = 1;      ///< How much of the axis the registers hold.
  Expr block = 1;        ///< How much of it a program takes.

  Expr blocks() const { return sym::ceil_div(axis.extent, block); }
  /// The likely length, padded to whole units.
  double padded() const {
    const auto length = static_cast<double>(std::max<int64_t>(axis.extent.hint(), 1));
    const auto step = static_cast<double>(unit);
    return axis.extent.constant() ? std::ceil(length / step) * step : length + (step - 1) / 2;
  }
};

/// Picks the register block that takes the fewest cycles, with its padding, on a core that starts
/// two multiply-adds and two loads in a cycle.
void choose_units(Side& rows, Side& columns, int lanes, int registers) {
  constexpr int kMostVectors = 4;
  constexpr int kTallest = 12;
  constexpr double kLatency = 4;
  constexpr double kOverhead = 0.2;
  constexpr double kLoadPressure = 0.02;
  double least = std::numeric_limits<double>::infinity();
  std::pair<int64_t, int64_t> best;
  for (int vectors = 1; vectors <= kMostVectors; ++vectors) {
    // Besides the sums, registers hold one row of b and one element of a.
    const int tallest = std::min((registers - vectors - 1) / vectors, kTallest);
    for (int height = 1; height <= tallest; ++height) {
      rows.unit = height;
      columns.unit = int64_t{vectors} * lanes;
      const int loads = height + vectors;
      const double step = std::max({height * vectors / 2.0, loads / 2.0, kLatency}) + kOverhead +
                          kLoadPressure * loads;
      const double cycles =
          rows.padded() * columns.padded() * step / static_cast<double>(rows.unit * columns.unit);
      if (cycles < least) {
        least = cycles;
        best = {rows.unit, columns.unit};
      }
    }
  }
  std::tie(rows.unit, columns.unit) = best;
}

/// The length of even blocks of at most about `most`, whose number is a multiple of `ways`.
Expr block_of(const Side& side, int64_t most, int64_t ways) {
  const Expr length = sym::max(side.axis.extent, 1);
  const Expr count = sym::max(sym::ceil_div(length, most * ways), 1) * ways;
  return sym::max(sym::ceil_div(sym::ceil_div(length, count), side.unit), 1) * side.unit;
}

/// Picks the blocks with which the busiest thread is done soonest.
void choose_blocks(Side& rows, Side& columns, int64_t batches, int threads) {
  const int64_t most_columns = rows.axis.extent == 1 ? kMostColumnsOfOneRow : kMostColumns;
  const auto likely = [](Side side) {
    side.axis.extent = std::max<int64_t>(side.axis.extent.hint(), 1);
    return side;
  };
  Side tall = likely(rows);
  Side wide = likely(columns);
  double least = std::numeric_limits<double>::infinity();
  std::pair<int64_t, int64_t> best;
  for (int64_t down = 1; down <= threads; ++down) {
    for (int64_t across = 1; down * across <= threads; ++across) {
      tall.block = block_of(tall, kMostRows, down);
      wide.block = block_of(wide, most_columns, across);
      const int64_t programs = batches * (tall.blocks() * wide.blocks()).hint();
      const auto height = static_cast<double>(tall.block.hint());
      const auto width = static_cast<double>(wide.block.hint());
      const double cost = std::ceil(static_cast<double>(programs) / threads) *
                          (height * width + kPackingCost * (height + width));
      if (cost < least) {
        least = cost;
        best = {down, across};
      }
    }
  }
  rows.block = block_of(rows, kMostRows, best.first);
  columns.block = block_of(columns, most_columns, best.second);
}

class MatmulEmitter : public TileEmitter {
 public:
  using Sides = std::array<Side, 2>;

  MatmulEmitter(const graph::Graph& graph, const fusion::Nest& nest, tile::Builder& builder)
      : TileEmitter(graph, nest, builder) {}

  std::vector<Argument> run(const Sides& sides) {
    const auto& [rows, columns] = sides;
    // Programs that follow one another share their columns of b, which is the likelier weight.
    Value rest = b().convert(OpKind::ExtSI, b().program_id(0), tile::Scalar::I64);
    for (const Side& side : sides) {
      const Value count = index(side.blocks());
      const Value position = b().apply(OpKind::RemUI, {rest, count});
      rest = b().apply(OpKind::DivUI, {rest, count});
      const Value start = b().apply(OpKind::MulI, {position, index(side.block)});
      tile_.push_back({side.axis, start});
      shape_.push_back(length_of(side, start));
    }
    bind(fusion::kBatch, rest);

    const tile::Values operands{corner(rows),
                                index(rows.layout.strides[1]),
                                index(rows.layout.strides[2]),
                                corner(columns),
                                index(columns.layout.strides[2]),
                                index(columns.layout.strides[1]),
                                index(rows.layout.sizes[2])};
    const int64_t likely_rows = std::min(rows.block.hint(), rows.axis.extent.hint());
    const tile::Attributes attrs{{"rows", rows.unit},
                                 {"columns", columns.unit},
                                 {"likelyRows", std::max<int64_t>(likely_rows, 1)}};
    define(0, b().create(OpKind::Product, operands, {tile::scalar_of(rows.layout.dtype), 0, shape_},
                         attrs));

    bind_tile();
    for (int i = 0; i < nest().body.size(); ++i) value(i);
    b().finish();
    return arguments();
  }

 private:
  tile::Dim length_of(const Side& side, Value start) {
    const Expr& extent = side.axis.extent;
    if (extent.constant() && side.blocks() == 1) return extent.offset();
    if (side.block.constant() && sym::mod(extent, side.block) == 0) return side.block.offset();
    const Value left = b().apply(OpKind::SubI, {index(extent), start});
    return b().extent(b().apply(OpKind::MinSI, {left, index(side.block)}));
  }

  /// Where the program's part of an operand begins.
  Value corner(const Side& side) {
    const Value start = tile_[side.axis.id == tile_[0].axis.id ? 0 : 1].start;
    const Expr matrix = side.layout.offset_of({nest().axes[fusion::kBatch].index(), 0, 0});
    return b().add_ptr(pointer(side.tensor, side.layout.dtype, matrix),
                       b().apply(OpKind::MulI, {start, index(side.layout.strides[1])}));
  }

  Value fold(int /*statement*/) override { TF_FAIL("a matmul's nest has a reduction"); }
};

}  // namespace

Kernel schedule_matmul(const graph::Graph& graph, const graph::Node& node, const fusion::Nest& nest,
                       const Processor& processor) {
  const auto side = [&](int operand, int axis) {
    return Side{nest.axes[axis], node.operand(operand).tensor,
                fusion::batched(node.operand(operand).layout)};
  };
  Side rows = side(0, fusion::kRow);
  Side columns = side(1, fusion::kColumn);
  std::swap(columns.layout.sizes[1], columns.layout.sizes[2]);
  std::swap(columns.layout.strides[1], columns.layout.strides[2]);
  // A matrix times a column is a row times the matrix's transpose.
  if (columns.axis.extent == 1) std::swap(rows, columns);

  const Expr& batches = nest.axes[fusion::kBatch].extent;
  choose_units(rows, columns, processor.vector_bytes / size_of(rows.layout.dtype),
               processor.vector_registers);
  choose_blocks(rows, columns, std::max<int64_t>(batches.hint(), 1), processor.threads);

  Kernel kernel{.programs = batches * rows.blocks() * columns.blocks()};
  tile::Function& function = kernel.module.functions.emplace_back();
  function.name = "matmul";
  tile::Builder builder(function);
  kernel.arguments = MatmulEmitter(graph, nest, builder).run({rows, columns});
  mark_restrict(kernel);
  return kernel;
}

}  // namespace tilefuse::schedule
