// On a GPU the axes are flattened into one or two bundles, each of which is an axis of a tile with
// a length that is a power of two, masked at its end.

#include "schedule/gpu_tiling.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "fusion/reindex.h"
#include "schedule/access_pattern.h"
#include "schedule/schedule.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {
namespace {

using fusion::Axis;
using fusion::Nest;
using sym::Expr;

// About two programs for each multiprocessor of a large GPU.
constexpr int64_t kPrograms = 256;
constexpr int64_t kTileElements = 1024;
constexpr int64_t kWarpElements = 256;
constexpr int64_t kMostWarps = 8;

constexpr int64_t kLongestHeldRow = 16384;
// A thread holds no more of a row than this while there are warps to be had.
constexpr int64_t kMostPerThread = 32;
constexpr int64_t kLoopBlock = 4096;

constexpr int64_t kColumns = 64;
constexpr int64_t kColumnTile = 4096;
constexpr int64_t kColumnPrograms = 1024;

constexpr int64_t kLongestBandedRow = 8192;
constexpr int64_t kBands = 264;
constexpr int64_t kBandTile = 2048;
constexpr int64_t kBandPerThread = 16;
// With two, Triton loads nothing ahead. Three keep two trips in shared memory.
constexpr int kBandStages = 3;
constexpr int64_t kSharedBytes = 56 << 10;

int64_t power_of_two(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(least, 1))));
}

Nest flatten(Nest nest, const std::vector<std::vector<Axis>>& bundles) {
  constexpr int kFirstBundleId = 1 << 20;
  fusion::IndexValues values;
  nest.axes.clear();
  for (const std::vector<Axis>& bundle : bundles) {
    if (bundle.empty()) continue;
    sym::Exprs extents;
    for (const Axis& axis : bundle) extents.push_back(axis.extent);
    const Axis flat{kFirstBundleId + static_cast<int>(nest.axes.size()), sym::product(extents),
                    bundle.front().reduced};
    const sym::Exprs digits = sym::unflatten(flat.index(), extents);
    for (size_t i = 0; i < bundle.size(); ++i) values[bundle[i].id] = digits[i];
    nest.axes.push_back(flat);
  }
  reindex(nest, values);
  return nest;
}

// Up to `most` of `extent` for each program, but less while that leaves the device idle.
int64_t share(const Expr& extent, int64_t least, int64_t most) {
  const int64_t block =
      std::clamp(power_of_two(extent.hint() / kPrograms), least, std::max(least, most));
  return extent.constant() ? std::min(block, power_of_two(extent.offset())) : block;
}

int64_t elements_of(const GpuTiling& tiling) {
  return std::reduce(tiling.blocks.begin(), tiling.blocks.end(), int64_t{1}, std::multiplies());
}

int warps_for(int64_t elements, int64_t most_per_thread) {
  constexpr int64_t kThreads = 32;
  constexpr int64_t kLargestProgram = 32;
  const int64_t usual = std::clamp<int64_t>(elements / kWarpElements, 1, kMostWarps);
  return static_cast<int>(
      std::clamp(elements / kThreads / most_per_thread, usual, kLargestProgram));
}

// The statements of one kind that reach another element at each point of the last two axes.
template <typename Op>
std::vector<DType> full_accesses(const Nest& nest) {
  std::vector<DType> types;
  for (const fusion::Statement& statement : nest.body) {
    const auto* op = statement.as<Op>();
    const auto moves = [&](const Axis& axis) { return sym::uses_index(op->offset, axis.id); };
    const size_t count = std::min<size_t>(nest.axes.size(), 2);
    if (op != nullptr && std::ranges::all_of(std::span(nest.axes).last(count), moves)) {
      types.push_back(statement.dtype);
    }
  }
  return types;
}

int64_t bytes_per_point(const Nest& nest) {
  int64_t bytes = 0;
  for (const DType dtype : full_accesses<fusion::Load>(nest)) bytes += size_of(dtype);
  return bytes;
}

// One row alone may fill a multiprocessor's registers, if that spares a second pass over it.
int64_t longest_held_row(const Nest& nest) {
  const bool is_one_row =
      full_accesses<fusion::Load>(nest).size() == 1 && !full_accesses<fusion::Store>(nest).empty();
  return is_one_row ? 2 * kLongestHeldRow : kLongestHeldRow;
}

GpuTiling pointwise_tiling(const Nest& nest) {
  std::vector<Axis> axes = nest.axes;
  if (const auto other = transposed_axis(nest)) {
    constexpr int64_t kWidest = 64;
    const Axis inner = axes.back();
    axes.pop_back();
    const auto moved = axes.begin() + static_cast<ptrdiff_t>(*other);
    std::rotate(moved, moved + 1, axes.end());
    const int64_t width = std::min(kWidest, power_of_two(inner.extent.hint()));
    return {flatten(nest, {axes, {inner}}), {2 * kTileElements / width, width}};
  }
  GpuTiling tiling{flatten(nest, {axes})};
  if (!axes.empty()) tiling.blocks = {share(nest.extent(false), kWarpElements, kTileElements)};
  return tiling;
}

GpuTiling reduction_tiling(const Nest& nest) {
  std::vector<Axis> parallel;
  std::vector<Axis> reduced;
  for (const Axis& axis : nest.axes) (axis.reduced ? reduced : parallel).push_back(axis);
  GpuTiling tiling{flatten(nest, {parallel, reduced})};

  const Expr rows = nest.extent(false);
  const Expr length = nest.extent(true);
  const int64_t likely = power_of_two(length.hint());
  int64_t row_block = 1;
  int64_t term_block = likely;
  if (nest.band != 0) {
    row_block = std::gcd(nest.band.offset(), std::max<int64_t>(kBandTile / likely, 1));
    const int64_t ahead = (kBandStages - 1) * row_block * likely * bytes_per_point(nest);
    if (ahead <= kSharedBytes) tiling.num_stages = kBandStages;
  } else if (reduces_across_columns(nest)) {
    // Where there is little to do, narrow tiles spread it over more of the device.
    const int64_t columns = share(rows, kColumns / 4, kColumns);
    const bool is_large = rows.hint() * length.hint() >= kPrograms * kColumnTile;
    const int64_t tile = is_large && likely > kColumnTile / kColumns ? kColumnTile : kTileElements;
    term_block = std::min(likely, tile / columns);
    row_block = share(rows, columns, tile / term_block);
  } else {
    // A length that may change is given room to grow before it needs a second trip.
    constexpr int64_t kShortestBlock = 64;
    if (!length.constant() || length.offset() > longest_held_row(nest)) {
      term_block = std::clamp(likely, kShortestBlock, kLoopBlock);
    }
    row_block = share(rows, 1, kTileElements / term_block);
  }
  if (!parallel.empty()) tiling.blocks.push_back(row_block);
  tiling.blocks.push_back(term_block);
  tiling.looped = length.range().hi > term_block;
  return tiling;
}

}  // namespace

Expr GpuTiling::programs() const {
  if (nest.band != 0) return sym::ceil_div(nest.axes[0].extent, nest.band);
  Expr count = 1;
  for (size_t k = 0; k < blocks.size(); ++k) {
    if (!nest.axes[k].reduced) count *= sym::ceil_div(nest.axes[k].extent, blocks[k]);
  }
  return count;
}

GpuTiling choose_gpu_tiling(const Nest& nest) {
  const bool reduces = std::ranges::any_of(nest.axes, &Axis::reduced);
  GpuTiling tiling = reduces ? reduction_tiling(nest) : pointwise_tiling(nest);
  tiling.num_warps =
      warps_for(elements_of(tiling), nest.band != 0 ? kBandPerThread : kMostPerThread);
  constexpr int64_t kShortestVector = 4;
  tiling.most_warps = warps_for(elements_of(tiling), kShortestVector);
  return tiling;
}

fusion::Limits gpu_limits() {
  constexpr int64_t kProgramWork = 8192;
  constexpr int64_t kLaunchWork = int64_t{1} << 24;
  return {.programs = kColumnPrograms,
          .program_work = kProgramWork,
          .columns = kColumns,
          .banded_row = kLongestBandedRow,
          .bands = kBands,
          .launch_work = kLaunchWork};
}

}  // namespace tilefuse::schedule
