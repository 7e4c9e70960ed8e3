// On a CPU a program takes whole reduced axes and a block of the inner parallel ones.

#include "schedule/cpu_tiling.h"

#include <algorithm>

#include "fusion/axes.h"
#include "schedule/access_pattern.h"
#include "schedule/collisions.h"
#include "schedule/schedule.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {
namespace {

using fusion::Axis;
using sym::Expr;

// A tile's values should stay in the first-level cache from one pass to the next.
constexpr int64_t kTileElements = 2048;
constexpr int64_t kColumns = 256;
constexpr int64_t kTransposeBlock = 32;
constexpr int64_t kVectorMultiple = 16;
constexpr int64_t kProgramsPerThread = 4;  // Several even out the threads' shares.

// This many elements come from main memory, which is fast only in long runs.
constexpr int64_t kLargeWork = int64_t{1} << 22;
constexpr int64_t kLargeColumns = 4096;
constexpr int64_t kLargeTransposeBlock = 64;
// A result of this size would leave the caches before it is read.
constexpr int64_t kStreamedBytes = int64_t{32} << 20;
constexpr int64_t kLineBytes = 64;

// At most `most`, and even, so that the last block is not a sliver.
int64_t block_for(const Expr& extent, int64_t most, int64_t multiple) {
  const auto round_up = [](int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; };
  if (!extent.constant()) return most;
  const int64_t length = extent.offset();
  const int64_t blocks = (length + most - 1) / most;
  return std::min(length, round_up((length + blocks - 1) / blocks, multiple));
}

int64_t likely_points(const fusion::Nest& nest) {
  return (nest.extent(false) * nest.extent(true)).hint();
}

// Whether no term has to wait for a fold, and no fold keeps all its partial results.
bool is_one_pass(const fusion::Nest& nest) {
  const std::vector<std::vector<int>> needs = fusion::dependencies(nest);
  std::vector<bool> waits(nest.body.size());
  for (size_t i = 0; i < nest.body.size(); ++i) {
    const fusion::Statement& statement = nest.body[i];
    const bool reduces = statement.as<fusion::Reduce>() != nullptr;
    bool is_term = reduces;
    fusion::for_each_expr(statement, [&](const Expr& expr) {
      for (const Axis& axis : nest.axes) is_term |= axis.reduced && sym::uses_index(expr, axis.id);
    });
    waits[i] = std::ranges::any_of(needs[i], [&](int need) { return waits[need]; });
    if (statement.as<fusion::Scan>() != nullptr || (waits[i] && is_term)) return false;
    if (reduces) waits[i] = true;
  }
  return true;
}

// Memory is fastest in a few long runs at once. They are as long as leaves each thread its
// programs.
void widen_columns(const fusion::Nest& nest, int threads, std::vector<Blocked>& loops) {
  constexpr int64_t kRuns = 4;
  constexpr size_t kMostRepeatedStatements = 24;
  const int64_t share = nest.extent(false).hint() / (kProgramsPerThread * threads);
  const int64_t most = std::clamp(share / kColumns * kColumns, kColumns, kLargeColumns);
  loops.back().block = block_for(loops.back().axis.extent, most, kVectorMultiple);
  Blocked& rows = loops[loops.size() - 2];
  if (std::ranges::count(nest.axes, true, &Axis::reduced) == 1 &&
      rows.axis.extent.hint() >= kRuns && nest.body.size() <= kMostRepeatedStatements) {
    rows.rows_per_trip = kRuns;
  }
}

// A transposing copy writes short pieces of many rows. Fetching each line first, only to overwrite
// it, takes as long as all its reading. Lines that are written in part must still be fetched.
bool streams_results(const fusion::Nest& nest) {
  const auto fills_lines = [&](const fusion::Statement& statement) {
    const auto* store = statement.as<fusion::Store>();
    if (store == nullptr) return true;
    const int64_t bytes = size_of(statement.dtype);
    const auto is_whole = [&](const Axis& axis) {
      const int64_t stride = fusion::likely_stride(store->offset, axis);
      return axis.id == nest.axes.back().id ? stride == 1 : stride * bytes % kLineBytes == 0;
    };
    return likely_points(nest) >= kStreamedBytes / bytes &&
           std::ranges::all_of(nest.axes, is_whole);
  };
  return transposed_axis(nest) && std::ranges::all_of(nest.body, fills_lines);
}

// Finding and checking an index costs more than the load that uses it, so a tile takes in several
// rows that have the same ones. It still leaves each thread its programs.
void share_lookups(const fusion::Nest& nest, int threads, std::vector<Blocked>& loops) {
  constexpr int64_t kMostRows = 32;
  const auto shared = axis_sharing_lookups(nest);
  // A second pass would keep the terms of all those rows.
  if (!shared || loops[*shared].block > 1 || !is_one_pass(nest)) return;
  int64_t programs = 1;
  int64_t results = 1;
  for (const Blocked& loop : loops) {
    programs *= loop.programs().hint();
    results *= loop.block;
  }
  const int64_t most =
      std::min(programs / (kProgramsPerThread * threads), kMostRows * kTileElements / results);
  loops[*shared].block =
      block_for(loops[*shared].axis.extent, std::clamp<int64_t>(most, 1, kMostRows), 1);
}

// Where many rows look up the same few terms, like a filter's taps, vectors of results are the
// fuller ones, need no sum across their lanes, and let the rows share their lookups.
bool folds_few_lookups(const fusion::Nest& nest, const Axis& columns) {
  constexpr int64_t kFewTaps = 64;
  constexpr int64_t kLeastRows = 8;
  const Axis& taps = nest.axes.back();
  if (!taps.reduced || !looks_up_along(nest, taps)) return false;
  const auto shared = axis_sharing_lookups(nest);
  if (!shared || nest.axes[*shared].extent.hint() < kLeastRows) return false;
  const auto runs_along_taps = [&](const fusion::Statement& statement) {
    const Expr* offset = offset_of(statement);
    return offset != nullptr && sym::uses_index(*offset, nest.axes[*shared].id) &&
           sym::uses_index(*offset, taps.id);
  };
  return taps.extent.hint() < std::min(kFewTaps, columns.extent.hint()) && is_one_pass(nest) &&
         std::ranges::none_of(nest.body, runs_along_taps);
}

// The axes from outermost to innermost.
std::vector<Blocked> choose_blocks(const fusion::Nest& nest, int threads, bool streams) {
  std::vector<Blocked> loops;
  loops.reserve(nest.axes.size());
  for (const Axis& axis : nest.axes) loops.push_back({axis});
  const auto columns = inner_parallel_axis(nest);
  if (!columns) return loops;

  if (reduces_across_columns(nest) || folds_few_lookups(nest, nest.axes[*columns])) {
    loops[*columns].block = block_for(nest.axes[*columns].extent, kColumns, kVectorMultiple);
    std::rotate(loops.begin() + static_cast<ptrdiff_t>(*columns),
                loops.begin() + static_cast<ptrdiff_t>(*columns) + 1, loops.end());
    // A second pass over the terms wants them in the cache.
    if (likely_points(nest) >= kLargeWork && is_one_pass(nest)) widen_columns(nest, threads, loops);
    share_lookups(nest, threads, loops);
    return loops;
  }
  if (const auto other = transposed_axis(nest)) {
    const int64_t side = likely_points(nest) < kLargeWork ? kTransposeBlock : kLargeTransposeBlock;
    for (const size_t i : {*other, *columns}) {
      loops[i].block = block_for(nest.axes[i].extent, side, kVectorMultiple);
    }
    // Streamed writes may go anywhere, so the reads are the ones to keep in order.
    loops[*other].changes_first = streams;
    return loops;
  }
  int64_t room = kTileElements / std::max<int64_t>(nest.extent(true).hint(), 1);
  for (size_t i = *columns + 1; i-- > 0 && room > 1 && *columns - i < 3;) {
    const Expr& extent = nest.axes[i].extent;
    loops[i].block = block_for(extent, room, i + 1 == loops.size() ? kVectorMultiple : 1);
    room /= std::clamp<int64_t>(extent.hint(), 1, room);
  }
  if (!nest.axes.back().reduced) share_lookups(nest, threads, loops);
  // A pair or a triple would leave most of a vector idle.
  constexpr int64_t kFewElements = 4;
  if (loops.size() > 1 && *columns + 1 == loops.size() &&
      nest.axes.back().extent.constant().value_or(kVectorMultiple) <= kFewElements &&
      std::min(loops[*columns - 1].block, nest.axes[*columns - 1].extent.hint()) >=
          kVectorMultiple) {
    std::swap(loops[*columns - 1], loops[*columns]);
  }
  return loops;
}

// The other axes of a scatter, when each program loops over those in `serial`. Only neighbours in
// memory are worth a tile.
std::vector<Blocked> blocks_beside(const fusion::Nest& nest, const std::vector<Axis>& serial,
                                   int threads) {
  const auto store = std::ranges::find_if(nest.body.rbegin(), nest.body.rend(), [](const auto& s) {
    return s.template as<fusion::Store>() != nullptr;
  });
  const sym::LinearForm written = sym::linear_form(*offset_of(*store));
  std::vector<Blocked> loops;
  int64_t points = 1;
  for (const Axis& axis : nest.axes) {
    if (std::ranges::count(serial, axis.id, &Axis::id) > 0) continue;
    loops.push_back({axis});
    points *= std::max<int64_t>(axis.extent.hint(), 1);
  }
  for (Blocked& loop : loops) {
    if (written.stride_of(loop.axis.index()) != 1) continue;
    // Each lane of such a load keeps a cache line of its own from one trip to the next.
    const bool gathers = std::ranges::any_of(nest.body, [&](const fusion::Statement& statement) {
      const Expr* offset = offset_of(statement);
      return offset != nullptr && fusion::likely_stride(*offset, loop.axis) >= kVectorMultiple;
    });
    const int64_t share = points / threads / kVectorMultiple * kVectorMultiple;
    const int64_t most = gathers ? kVectorMultiple : std::clamp(share, kVectorMultiple, kColumns);
    loop.block = block_for(loop.axis.extent, most, kVectorMultiple);
  }
  return loops;
}

}  // namespace

fusion::Limits cpu_limits(int threads) {
  return {.programs = kProgramsPerThread * threads,
          .program_work = 16 * kTileElements,
          .columns = kColumns,
          .large_columns = kLargeColumns,
          .large_work = kLargeWork,
          .lanes = kVectorMultiple};
}

CpuTiling choose_cpu_tiling(const graph::Graph& graph, const fusion::Nest& nest, int threads) {
  const std::vector<Axis> serial = colliding_axes(graph, nest);
  if (!serial.empty()) return {blocks_beside(nest, serial, threads), serial};
  const bool streams = streams_results(nest);
  return {.loops = choose_blocks(nest, threads, streams), .streams = streams};
}

}  // namespace tilefuse::schedule
