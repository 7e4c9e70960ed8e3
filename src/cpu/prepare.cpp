#include "cpu/prepare.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "cpu/analysis.h"
#include "support/error.h"
#include "tile/builder.h"
#include "tile/expand.h"

namespace tilefuse::cpu {
namespace {

using namespace tile;

void refuse_gpu_features(const Module& module) {
  walk(module.kernel().body, [&](const Op& op) {
    if (op.kind != OpKind::Opaque) return;
    const std::string& name = op.attrs.text("name");
    const std::string feature = name == "tt.elementwise_inline_asm"
                                    ? "inline assembly (tl.inline_asm_elementwise)"
                                    : cat("the op ", name);
    fail(ErrorKind::Unsupported, feature, " cannot run on a CPU",
         describe_place(module, op.location));
  });
  for (const Type& type : module.kernel().types) {
    if (type.opaque.empty()) continue;
    fail(ErrorKind::Unsupported, "the type ", type.opaque, " cannot be used on a CPU (kernel ",
         module.kernel().name, ")");
  }
}

/// Replaces each op, inner ones first, by what `rewrite` appends.
template <typename Rewrite>
void rewrite_ops(Function& function, Block& block, const Rewrite& rewrite) {
  for (Op& op : std::exchange(block.ops, {})) {
    for (Region& region : op.regions) rewrite_ops(function, region.blocks.front(), rewrite);
    Builder builder(function, block.ops);
    builder.set_location(op.location);
    rewrite(std::move(op), builder, block.ops);
  }
}

/// Turns `pointers += step` in a For into a carried scalar, so that the pointers stay symbolic.
class OffsetCarrier {
 public:
  explicit OffsetCarrier(Function& function) : function_(function) {}

  void rewrite(Op loop, Builder& before, std::vector<Op>& ops) {
    if (loop.kind == OpKind::Splat || loop.kind == OpKind::Constant) remember(loop);
    std::vector<Op> after;
    if (loop.kind == OpKind::For) {
      for (size_t i = 0; i < loop.results.size(); ++i) carry(loop, i, before, after);
    }
    ops.push_back(std::move(loop));
    ops.insert(ops.end(), after.begin(), after.end());
  }

 private:
  void remember(const Op& op) { splats_[op.results[0].id] = op; }

  /// The splats that the body adds to `carried` to get `value`, if that is all it does.
  std::optional<std::vector<Op>> increments(const Block& body, Value carried, Value value) const {
    std::vector<Op> found;
    while (value != carried) {
      const auto op = std::ranges::find_if(body.ops, [&](const Op& candidate) {
        return (candidate.kind == OpKind::AddPtr || candidate.kind == OpKind::AddI) &&
               candidate.results[0] == value;
      });
      if (op == body.ops.end()) return std::nullopt;
      const int side = splats_.contains(op->operands[1].id) ? 1 : 0;
      const auto splat = splats_.find(op->operands[side].id);
      if (splat == splats_.end() || (side == 0 && op->kind == OpKind::AddPtr)) return std::nullopt;
      found.push_back(splat->second);
      value = op->operands[1 - side];
    }
    return found;
  }

  /// Defines `result` as `start` moved by `offset`.
  std::vector<Op> moved(Value result, Value start, Value offset) {
    const Type type = function_.type(start);
    std::vector<Op> ops;
    const Value splat = Builder(function_, ops).broadcast(offset, type.shape);
    remember(ops.back());
    ops.push_back({type.is_pointer() ? OpKind::AddPtr : OpKind::AddI, {start, splat}, {result}});
    return ops;
  }

  void carry(Op& loop, size_t i, Builder& before, std::vector<Op>& after) {
    Block& body = loop.regions[0].blocks[0];
    const Type type = function_.type(loop.results[i]);
    if (!type.is_tile() || (!type.is_pointer() && is_float(type.scalar))) return;
    const auto steps = increments(body, body.args[i + 1], body.ops.back().operands[i]);
    if (!steps) return;

    const Type offset_type{type.is_pointer() ? Scalar::I64 : type.scalar};
    const Value start = std::exchange(loop.operands[i + 3], before.integer(offset_type.scalar, 0));
    const Value inside = std::exchange(body.args[i + 1], function_.add_value(offset_type));
    const Value outside = std::exchange(loop.results[i], function_.add_value(offset_type));

    std::vector<Op> advance;
    Builder builder(function_, advance);
    Value next = body.args[i + 1];
    for (const Op& splat : *steps) {
      Value step = splat.kind == OpKind::Splat
                       ? splat.operands[0]
                       : builder.integer(offset_type.scalar, splat.attrs.integer("value"));
      if (builder.type(step) != offset_type) {
        step = builder.convert(OpKind::ExtSI, step, offset_type.scalar);
      }
      next = builder.apply(OpKind::AddI, {next, step});
    }
    body.ops.back().operands[i] = next;
    body.ops.insert(body.ops.end() - 1, advance.begin(), advance.end());

    const std::vector<Op> head = moved(inside, start, body.args[i + 1]);
    body.ops.insert(body.ops.begin(), head.begin(), head.end());
    const std::vector<Op> tail = moved(outside, start, loop.results[i]);
    after.insert(after.end(), tail.begin(), tail.end());
  }

  Function& function_;
  std::map<int, Op> splats_;
};

void widen_dot(Op op, Builder& builder, std::vector<Op>& ops) {
  if (op.kind != OpKind::Dot) return ops.push_back(std::move(op));
  const Value result = op.results[0];
  const Scalar given = builder.type(result).scalar;
  const Scalar wide = !is_float(given) ? Scalar::I32 : given == Scalar::F64 ? given : Scalar::F32;
  for (Value& operand : op.operands) {
    if (builder.type(operand).scalar == wide) continue;
    operand = builder.convert(is_float(wide) ? OpKind::FpToFp : OpKind::ExtSI, operand, wide);
  }
  if (given == wide) return ops.push_back(std::move(op));
  const Value sum = builder.create(OpKind::Dot, op.operands, builder.type(op.operands[2]));
  ops.push_back({is_float(wide) ? OpKind::TruncF : OpKind::TruncI, {sum}, {result}});
}

/// Has an access whose dense axis is not the last one run along that axis, and transposes its data.
void orient_access(const Analysis& analysis, Op op, Builder& builder, std::vector<Op>& ops) {
  if (op.kind != OpKind::Load && op.kind != OpKind::Store) return ops.push_back(std::move(op));
  const Value pointers = op.operands[0];
  const Shape shape = builder.type(pointers).shape;
  const Index index = natural_index(shape);
  const auto slope = [&](int axis) { return analysis.slope(pointers, index, index[axis]); };
  const int last = innermost_axis(shape);
  int dense = last - 1;
  while (dense >= 0 && (shape[dense] == 1 || slope(dense) != 1)) --dense;
  if (dense < 0 || slope(last) == 0 || slope(last) == 1 ||
      !analysis.suits_shuffles(shape, dense, last)) {
    return ops.push_back(std::move(op));
  }

  std::vector<int64_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[dense], order[last]);
  Shape swapped = shape;
  std::swap(swapped[dense], swapped[last]);
  for (Value& operand : op.operands) {
    operand = builder.create(OpKind::Trans, {operand}, builder.type(operand).with_shape(swapped),
                             {{"order", order}});
  }
  if (op.kind == OpKind::Store) return ops.push_back(std::move(op));
  const Value loaded = builder.create(OpKind::Load, op.operands,
                                      builder.type(op.results[0]).with_shape(swapped), op.attrs);
  ops.push_back({OpKind::Trans, {loaded}, op.results, {{"order", order}}});
}

/// A copy is a Bitcast to the same type. Nothing else uses it, so it can be computed straight into
/// the buffer that it is bound for.
void copy_transferred_tiles(Op op, Builder& builder, std::vector<Op>& ops) {
  const bool transfers = op.kind == OpKind::For || op.kind == OpKind::While ||
                         op.kind == OpKind::Yield || op.kind == OpKind::Condition;
  const bool follows_dot = op.kind == OpKind::Yield;
  for (Value& operand : op.operands) {
    if (!transfers || !builder.type(operand).is_tile()) continue;
    // A dot writes its own buffer, so one that is only yielded needs no copy.
    const auto dot = std::ranges::find_if(ops, [&](const Op& other) {
      return other.kind == OpKind::Dot && other.results[0] == operand;
    });
    if (follows_dot && dot != ops.end() && std::ranges::count(op.operands, operand) == 1) continue;
    operand = builder.create(OpKind::Bitcast, {operand}, builder.type(operand));
  }
  ops.push_back(std::move(op));
}

void remove_dead_ops(Block& block, std::vector<bool>& used) {
  std::vector<Op> live;
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    if (op->kind == OpKind::Assume) continue;
    const bool needed = info(op->kind).terminator || op->kind == OpKind::Extent ||
                        has_effects(*op) ||
                        std::ranges::any_of(op->results, [&](Value v) { return used[v.id]; });
    if (!needed) continue;
    for (Region& region : op->regions) remove_dead_ops(region.blocks.front(), used);
    for (const Value operand : op->operands) used[operand.id] = true;
    live.push_back(std::move(*op));
  }
  std::ranges::reverse(live);
  block.ops = std::move(live);
}

}  // namespace

Module prepare(Module module) {
  expand_rare_ops(module);
  refuse_gpu_features(module);

  Function& kernel = module.kernel();
  Block& entry = kernel.body.blocks.front();
  OffsetCarrier carrier(kernel);
  rewrite_ops(kernel, entry, [&](Op op, Builder& builder, std::vector<Op>& ops) {
    carrier.rewrite(std::move(op), builder, ops);
  });
  const Function before = kernel;
  const Analysis analysis(before);
  rewrite_ops(kernel, entry, [&](Op op, Builder& builder, std::vector<Op>& ops) {
    orient_access(analysis, std::move(op), builder, ops);
  });
  rewrite_ops(kernel, entry, widen_dot);
  rewrite_ops(kernel, entry, copy_transferred_tiles);
  std::vector<bool> used(kernel.types.size());
  remove_dead_ops(entry, used);
  return module;
}

}  // namespace tilefuse::cpu
