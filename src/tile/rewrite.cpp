#include "tile/rewrite.h"

#include <utility>

#include "support/error.h"

namespace tilefuse::tile {
namespace {

void renumber(Op& op, const Function& from, Function& to, ValueMap& map) {
  const auto define = [&](Values& values) {
    for (Value& value : values) {
      const Value fresh = to.add_value(from.type(value));
      map.set(std::exchange(value, fresh), fresh);
    }
  };
  TF_CHECK(op.kind != OpKind::Extent);
  map.apply(op);
  for (Region& region : op.regions) {
    for (Block& block : region.blocks) {
      define(block.args);
      for (Op& inner : block.ops) renumber(inner, from, to, map);
    }
  }
  define(op.results);
}

void rewrite_region(Function& function, Region& region, const Rewriter& rewriter, ValueMap& map) {
  for (Block& block : region.blocks) {
    std::vector<Op> old_ops = std::exchange(block.ops, {});
    Builder builder(function, block.ops);
    for (Op& op : old_ops) {
      map.apply(op);
      for (Region& inner : op.regions) rewrite_region(function, inner, rewriter, map);
      builder.set_location(op.location);
      if (const std::optional<Values> results = rewriter(builder, op)) {
        map.set(op.results, *results);
      } else {
        block.ops.push_back(std::move(op));
      }
    }
  }
}

}  // namespace

void ValueMap::set(std::span<const Value> from, std::span<const Value> to) {
  TF_CHECK(from.size() == to.size());
  for (size_t i = 0; i < from.size(); ++i) set(from[i], to[i]);
}

Value ValueMap::operator()(Value value) const {
  const auto found = map_.find(value.id);
  return found == map_.end() ? value : found->second;
}

Values ValueMap::operator()(Values values) const {
  for (Value& value : values) value = (*this)(value);
  return values;
}

void ValueMap::apply(Op& op) const {
  op.operands = (*this)(std::move(op.operands));
  for (Successor& successor : op.successors) successor.args = (*this)(std::move(successor.args));
}

Op clone(const Op& op, const Function& from, Function& to, ValueMap& map) {
  Op copy = op;
  renumber(copy, from, to, map);
  return copy;
}

void rewrite(Function& function, const Rewriter& rewriter) {
  ValueMap map;
  rewrite_region(function, function.body, rewriter, map);
}

std::vector<int> dominators(const Region& region) {
  std::vector<int> parent(region.blocks.size(), -1);
  for (int from = 0; from < std::ssize(parent); ++from) {
    if (from > 0 && parent[from] < 0) continue;
    for (const Successor& successor : region.blocks[from].ops.back().successors) {
      int& common = parent[successor.block];
      if (common < 0) common = from;
      for (int other = from; common != other;) {
        int& later = common > other ? common : other;
        later = parent[later];
      }
    }
  }
  return parent;
}

}  // namespace tilefuse::tile
