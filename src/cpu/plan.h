#pragma once

#include <functional>
#include <map>
#include <vector>

#include "cpu/analysis.h"

/// Decides which loop nests a kernel becomes, and which tiles go to memory between them.
///
/// A lazy op has no place of its own in a plan: it is computed inside each nest that needs it, at
/// the index that is needed, unless an earlier nest has kept it in a buffer.
namespace tilefuse::cpu {

/// One thing that a nest does with each element: an op with an effect or a reduction, or else
/// keeping a lazy value.
struct Root {
  const tile::Op* op = nullptr;
  tile::Value kept = {};

  /// The values that it needs at the nest's own index.
  std::vector<tile::Value> inputs() const {
    return op != nullptr ? op->operands : std::vector{kept};
  }
};

/// A store and another access in one nest, which may do so only if they do not overlap.
struct OverlapCheck {
  const tile::Op* store;
  const tile::Op* other;
  bool aligned;  ///< Whether both handle the same element of their tiles at the same time.
};

struct Nest {
  tile::Shape shape;  ///< One axis per loop. Vectors run along the last.
  std::vector<Root> roots = {};
  /// If one of these fails at run time, the stores wait in buffers until the nest has ended.
  std::vector<OverlapCheck> checks = {};
};

/// An op that is emitted by itself, or else a nest.
struct Step {
  const tile::Op* op = nullptr;
  int nest = -1;
};

struct BlockPlan {
  std::vector<Step> steps;
  /// Values from outside that the block keeps. Code after it cannot count on that.
  std::vector<tile::Value> borrowed;
};

struct Plan {
  std::map<const tile::Block*, BlockPlan> blocks;
  std::vector<Nest> nests;
};

Plan plan_nests(const Analysis& analysis);

/// Visits the tiles that computing `inputs` at their natural indices involves, each once per index
/// and before its operands, which are skipped unless `visit` returns true.
void visit_tiles(const Analysis& analysis, const std::vector<tile::Value>& inputs,
                 const std::function<bool(tile::Value, const Index&)>& visit);

/// Whether a nest with that many loops visits each element at `index` once, in memory order.
bool is_aligned(const Index& index, size_t loops);

}  // namespace tilefuse::cpu
