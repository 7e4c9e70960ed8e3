#pragma once

#include <map>
#include <vector>

#include "cpu/context.h"

namespace tilefuse::cpu {

/// Where a load or a store is expected to go when it next runs.
struct Forecast {
  Val start;
  Vals strides;  ///< In bytes, for each axis of `shape` but the last, which is dense.
  tile::Shape shape;
  int element_bytes;
};

/// A tile program waits for memory in one step and computes in another, so the processor never
/// overlaps the two. This has a step that computes, its host, prefetch for the steps that wait.
/// Each access is expected to move as far as it did last time.
class Prefetcher {
 public:
  static constexpr int kLineBytes = 64;

  /// Must be made ahead of the loop over programs.
  Prefetcher(Context& context, const Plan& plan);

  /// Notes where the nest's accesses go this time.
  void observe(const Nest& nest);

  /// Those of a nest have its shape. Those of a Dot are matrices of a fixed size.
  std::vector<Forecast> forecasts(const Nest& host) const { return forecasts_for(&host); }
  std::vector<Forecast> forecasts(const tile::Op& host) const { return forecasts_for(&host); }

 private:
  struct Stream {
    tile::Value pointers;
    const Nest* owner;
    const void* host = nullptr;
    Variable latest = {};
    Variable expected = {};
    std::vector<Variable> strides = {};
  };

  void choose_streams(const tile::Block& block, const Plan& plan);
  std::vector<Forecast> forecasts_for(const void* host) const;

  Context& context_;
  std::vector<Stream> streams_;
};

}  // namespace tilefuse::cpu
