#include <utility>

#include "support/error.h"
#include "tile/expand/parts.h"
#include "tile/rewrite.h"

namespace tilefuse::tile::expand {
namespace {

using enum OpKind;

/// Runs code for one element on all elements at once. Both sides of an If run, and a loop runs
/// until every element is done; `active` marks the elements for which the code counts.
class Widener {
 public:
  Widener(const Module& module, Shape shape) : module_(module), shape_(std::move(shape)) {}

  /// Returns the operands of the region's terminator.
  Values run(Builder& b, const Region& region, const Values& args, Value active) {
    const Block& block = region.blocks.at(0);
    map_.set(block.args, args);
    for (const Op& op : block.ops) {
      if (&op == &block.ops.back()) break;
      b.set_location(op.location);
      map_.set(op.results, widen(b, op, active));
    }
    return operands(b, block.ops.back());
  }

 private:
  [[noreturn]] void refuse(const Op& op) const {
    fail(ErrorKind::Unsupported, module_.kernel().name, " (", module_.describe(op.location),
         "): ", info(op.kind).name,
         " on tiles or with effects is not supported inside map_elementwise");
  }

  Values operands(Builder& b, const Op& op) const {
    Values values;
    for (const Value operand : op.operands) {
      if (b.type(operand).is_tile()) refuse(op);
      values.push_back(b.broadcast(map_(operand), shape_));
    }
    return values;
  }

  static Values choose(Builder& b, Value condition, Values values, const Values& others) {
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = b.select(condition, values[i], others[i]);
    return values;
  }

  Values widen(Builder& b, const Op& op, Value active) {
    Values in = operands(b, op);
    switch (op.kind) {
      case If: {
        const Value otherwise = logical_not(b, in[0]);
        const Values first = run(b, op.regions[0], {}, b.apply(AndI, {active, in[0]}));
        const Values second = run(b, op.regions[1], {}, b.apply(AndI, {active, otherwise}));
        return choose(b, in[0], first, second);
      }
      case For: return widen_for(b, op, in, active);
      case While: return widen_while(b, op, in, active);
      case Load:
        in.resize(std::max<size_t>(in.size(), 2), active);
        in[1] = b.apply(AndI, {active, in[1]});
        break;
      case Assert: in[0] = b.apply(OrI, {in[0], logical_not(b, active)}); break;
      case Assume: return {};
      default:
        if (!info(op.kind).elementwise && op.kind > NumPrograms && op.kind != Opaque) refuse(op);
    }
    std::vector<Type> results;
    for (const Value result : op.results) {
      if (b.type(result).is_tile()) refuse(op);
      results.push_back(in.empty() ? b.type(result) : b.type(result).with_shape(shape_));
    }
    return b.append({op.kind, in, {}, op.attrs}, results);
  }

  Values widen_for(Builder& builder, const Op& op, const Values& in, Value active) {
    const auto running = [&](Builder& b, Value counter) {
      return b.apply(AndI, {active, b.compare(IntPredicate::Slt, counter, in[1])});
    };
    Values initial(in.begin() + 2, in.end());
    initial[0] = in[0];
    const Values last = builder.loop_while(
        initial,
        [&](Builder& b, Values state) {
          state.insert(state.begin(), any_of(b, running(b, state[0])));
          return state;
        },
        [&](Builder& b, const Values& state) {
          const Value mask = running(b, state[0]);
          Values next = run(b, op.regions[0], state, mask);
          next.insert(next.begin(), b.apply(AddI, {state[0], in[2]}));
          return choose(b, mask, next, state);
        });
    return {last.begin() + 1, last.end()};
  }

  /// The loop carries what the condition region gives: who goes on, and with which values.
  Values widen_while(Builder& builder, const Op& op, const Values& in, Value active) {
    Values initial = run(builder, op.regions[0], in, active);
    initial[0] = builder.apply(AndI, {active, initial[0]});
    const Values last = builder.loop_while(
        initial,
        [&](Builder& b, Values state) {
          state.insert(state.begin(), any_of(b, state[0]));
          return state;
        },
        [&](Builder& b, const Values& state) {
          const Values next = run(b, op.regions[1], {state.begin() + 1, state.end()}, state[0]);
          return choose(b, state[0], run(b, op.regions[0], next, state[0]), state);
        });
    return {last.begin() + 1, last.end()};
  }

  const Module& module_;
  Shape shape_;
  ValueMap map_;
};

}  // namespace

Values map_elementwise(Builder& builder, const Module& module, const Op& op) {
  // Which elements share a pack is unspecified, so each is packed with copies of itself.
  const auto pack = static_cast<size_t>(op.attrs.integer("pack"));
  Values args;
  for (const Value operand : op.operands) args.insert(args.end(), pack, operand);
  const Shape shape = builder.type(op.operands[0]).shape;
  const Value all = builder.broadcast(builder.integer(Scalar::I1, 1), shape);
  const Values packed = Widener(module, shape).run(builder, op.regions[0], args, all);
  Values results;
  for (size_t i = 0; i < packed.size(); i += pack) results.push_back(packed[i]);
  return results;
}

}  // namespace tilefuse::tile::expand
