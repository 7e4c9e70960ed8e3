#pragma once

#include <functional>
#include <optional>
#include <span>
#include <unordered_map>

#include "tile/builder.h"

/// What passes over the tile IR are made of.
namespace tilefuse::tile {

/// A value that has no entry stands for itself.
class ValueMap {
 public:
  void set(Value from, Value to) { map_[from.id] = to; }
  void set(std::span<const Value> from, std::span<const Value> to);
  Value operator()(Value value) const;
  Values operator()(Values values) const;

  /// Replaces what `op` uses, leaving the ops in its regions alone.
  void apply(Op& op) const;

 private:
  std::unordered_map<int32_t, Value> map_;
};

/// A copy of `op`, which belongs to `from`, that defines fresh values of `to`. Its uses go through
/// `map`, and its definitions are added there. It must define no extent.
Op clone(const Op& op, const Function& from, Function& to, ValueMap& map);

/// Builds the replacement of an op and returns its results, or returns nothing to keep the op.
using Rewriter = std::function<std::optional<Values>(Builder&, Op&)>;

/// Offers each op to `rewriter`, after the ops in its regions. New ops are not offered.
void rewrite(Function& function, const Rewriter& rewriter);

/// For each block of a region, its immediate dominator: -1 for the entry and for blocks that
/// cannot be reached. Branches must lead forward.
std::vector<int> dominators(const Region& region);

}  // namespace tilefuse::tile
