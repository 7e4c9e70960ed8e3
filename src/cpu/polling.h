#pragma once

#include <set>

#include "cpu/context.h"

namespace tilefuse::cpu {

/// Watches a While that ends only when another program writes to memory. That program may never
/// start, since a CPU runs few at once, so the runtime is told when nothing changes.
class PollingLoop {
 public:
  /// The values that the loop's condition depends on, or none if it does not poll.
  static std::set<int> watched_values(const Analysis& analysis, const tile::Op& loop);

  /// Ahead of the loop.
  PollingLoop(Context& context, const tile::Op& loop, std::set<int> watched);

  /// For each value that the loop reads from memory or carries, once it is known.
  void note(tile::Value value) const;
  void end_trip() const;

 private:
  Context& context_;
  const tile::Op& loop_;
  std::set<int> watched_;
  Variable idle_trips_;
  Variable hash_;  ///< Of the watched values in this trip.
  Variable previous_hash_;
};

}  // namespace tilefuse::cpu
