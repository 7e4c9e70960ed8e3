// The part of Tracer that writes values as expressions.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "splice/accesses.h"
#include "symbolic/analysis.h"

namespace tilefuse::splice {
namespace {

using sym::Fn;
using tile::IntPredicate;
using tile::Op;
using tile::Value;
using enum tile::OpKind;

// Nothing larger is an address, and with these the arithmetic of proofs cannot overflow.
bool is_manageable(const Expr& expr) {
  constexpr int64_t kMostAtoms = 256;
  const auto is_within = [](int64_t x, int bits) {
    return x >= -(1LL << bits) && x <= 1LL << bits;
  };
  return expr.size() <= kMostAtoms && is_within(expr.offset(), 40) &&
         std::ranges::all_of(
             expr.terms(), [&](const sym::Term& term) { return is_within(term.coefficient, 31); });
}

/// Whether the absolute value stays under 2^bits. The bound is a double, since an integer one could
/// wrap too.
Expr stays_under(const Expr& expr, int bits) {
  const auto absolute = [](int64_t x) { return sym::real(std::abs(static_cast<double>(x))); };
  Expr bound = absolute(expr.offset());
  for (const sym::Term& term : expr.terms()) {
    Expr product = absolute(term.coefficient);
    for (const sym::AtomPtr& factor : term.factors) {
      product =
          sym::apply(Fn::RealMul, product, sym::apply(Fn::ToReal, magnitude(Expr::of(factor))));
    }
    bound = sym::apply(Fn::RealAdd, bound, product);
  }
  return sym::apply(Fn::RealLess, bound, absolute(1LL << bits));
}

bool moves_lanes(const Op& op) {
  return op.kind == Splat || op.kind == Broadcast || op.kind == ExpandDims || op.kind == Trans ||
         op.kind == Unsplat || (op.kind == Reshape && !op.attrs.has("allow_reorder"));
}

Exprs lanes_of(const tile::Shape& shape) {
  Exprs lanes;
  for (int axis = 0; axis < shape.size(); ++axis) {
    lanes.push_back(Expr::index(kFirstLane + axis, shape[axis]));
  }
  return lanes;
}

bool uses_lanes(const Expr& expr) {
  bool found = false;
  sym::for_each_atom(expr, [&](const sym::Atom& atom) {
    found |=
        atom.kind == sym::Atom::Kind::Index && atom.id >= kFirstLane && atom.id < kFirstCoordinate;
  });
  return found;
}

/// 1 where each is 0 or more.
Expr truth_of(const Exprs& conditions) {
  Expr truth = 1;
  for (const Expr& condition : conditions) truth *= sym::less_equal(0, condition);
  return truth;
}

int bytes_behind(const tile::Type& pointer) {
  return pointer.pointer_depth == 1 ? (bit_width(pointer.scalar) + 7) / 8 : 0;
}

}  // namespace

std::optional<Expr> Tracer::integer(Value value) {
  const std::optional<Traced> traced = trace(value);
  return traced && traced->param < 0 ? std::optional(traced->value) : std::nullopt;
}

std::optional<Expr> Tracer::observe(Value value) {
  auto number = integer(value);
  // The difference of two such numbers must fit in 64 bits too.
  const int bits = std::min(bit_width(function_.type(value).scalar) - 1, 61);
  if (number && !premises_.assume({stays_under(*number, bits)})) return std::nullopt;
  return number;
}

std::optional<Expr> Tracer::observe_at_least(const Op& user, Value value, int64_t least) {
  auto number = observe(value);
  if (!number || sym::prove_less_equal(least, *number)) return number;
  if (uses_lanes(*number)) return std::nullopt;
  bool holds = false;
  if (number->has_index()) {
    // A box for each point at which it fails, of which there must be none.
    const Domain points = domain(user);
    const Expr fails = truth_of(points.conditions) * sym::less(*number, least);
    holds = premises_.assume_tiling({{points.variables, 0, {1}, {fails}}}, 0);
  } else {
    holds = premises_.assume({sym::less_equal(least, *number)});
  }
  return holds ? std::optional(sym::max(*number, least)) : std::nullopt;
}

std::optional<Tracer::Traced> Tracer::trace(Value value) {
  // Until it is known, a value that depends on itself stands as unknown.
  if (const auto [entry, is_new] = traced_.try_emplace(value.id); !is_new) return entry->second;
  const tile::Type& type = function_.type(value);
  if (!type.is_pointer() && (is_float(type.scalar) || type.scalar == tile::Scalar::I1)) return {};
  const Op* op = definitions_[value.id];
  std::optional<Traced> traced = op != nullptr ? trace_result(*op) : trace_argument(value);
  if (traced && !is_manageable(traced->value)) traced.reset();
  return traced_[value.id] = traced;
}

std::optional<Tracer::Traced> Tracer::trace_argument(Value value) {
  const Op* owner = owners_[value.id];
  const std::vector<Value>& args =
      owner != nullptr ? owner->regions[0].blocks[0].args : function_.params();
  const int position = static_cast<int>(std::ranges::find(args, value) - args.begin());
  if (owner != nullptr) return owner->kind == For ? trace_carried(*owner, position) : std::nullopt;
  if (kernel_.view_of(body_, position) != nullptr) return Traced{0, position};
  const auto& number =
      std::get<graph::Scalar>(kernel_.operands[body_.text.params[position].argument]);
  if (number.type == graph::Scalar::Type::Real) return std::nullopt;
  return Traced{number.value};
}

// The counter, or a value that each trip advances by the same amount.
std::optional<Tracer::Traced> Tracer::trace_carried(const Op& loop, size_t position) {
  Domain inside;
  if (!enter_loop(loop, inside)) return std::nullopt;
  const Axis trips = inside.variables.back();
  const auto advanced = [&](Value start, const Expr& step) {
    std::optional<Traced> traced = trace(start);
    if (traced) traced->value += step * trips.index();
    return traced;
  };
  if (position == 0) return advanced(loop.operands[0], integer(loop.operands[2]).value());

  const tile::Block& block = loop.regions[0].blocks[0];
  Expr step = 0;
  for (Value next = block.ops.back().operands[position - 1]; next != block.args[position];) {
    const Op* op = definitions_[next.id];
    if (op == nullptr || (op->kind != AddPtr && op->kind != AddI)) return std::nullopt;
    const size_t base = op->operands[1] == block.args[position] ? 1 : 0;
    const auto amount =
        op->kind == AddPtr ? observe(op->operands[1]) : integer(op->operands[1 - base]);
    if (!amount || sym::uses_index(*amount, trips.id)) return std::nullopt;
    step += *amount;
    next = op->operands[base];
  }
  return advanced(loop.operands[position + 2], step);
}

std::optional<Tracer::Traced> Tracer::trace_result(const Op& op) {
  if (moves_lanes(op)) {
    std::optional<Traced> traced = trace(op.operands[0]);
    if (traced) traced->value = relaid(op, traced->value);
    return traced;
  }
  if (op.kind == Bitcast) {
    const tile::Type& from = function_.type(op.operands[0]);
    const bool same_steps = bytes_behind(from) == bytes_behind(function_.type(op.results[0]));
    return same_steps ? trace(op.operands[0]) : std::nullopt;
  }
  if (op.kind == AddPtr) {
    std::optional<Traced> pointer = trace(op.operands[0]);
    const auto offset = pointer ? observe(op.operands[1]) : std::nullopt;
    if (!offset) return std::nullopt;
    return Traced{pointer->value + *offset, pointer->param};
  }
  const std::optional<Expr> number = trace_arithmetic(op);
  return number ? std::optional(Traced{*number}) : std::nullopt;
}

Expr Tracer::relaid(const Op& op, const Expr& expr) const {
  const tile::Shape& from = function_.type(op.operands[0]).shape;
  const tile::Shape& to = function_.type(op.results[0]).shape;
  Exprs lanes = lanes_of(to);
  if (op.kind == ExpandDims) {
    lanes.erase(lanes.begin() + op.attrs.integer("axis"));
  } else if (op.kind == Trans) {
    const Exprs results = lanes;
    for (size_t i = 0; i < results.size(); ++i) lanes[op.attrs.list("order")[i]] = results[i];
  } else if (op.kind == Reshape) {
    lanes = sym::unflatten(sym::flatten(lanes, {to.begin(), to.end()}), {from.begin(), from.end()});
  } else {
    return expr;
  }
  return sym::substitute(expr, [&](int id) {
    const bool is_lane = id >= kFirstLane && id < kFirstLane + lanes.size();
    return is_lane ? std::optional(lanes[id - kFirstLane]) : std::nullopt;
  });
}

std::optional<Expr> Tracer::trace_arithmetic(const Op& op) {
  const auto both = [&](auto read, auto combine) -> std::optional<Expr> {
    const auto a = (this->*read)(op.operands[op.operands.size() - 2]);
    const auto b = a ? (this->*read)(op.operands.back()) : std::nullopt;
    return b ? std::optional<Expr>(combine(*a, *b)) : std::nullopt;
  };
  const auto right_constant = [&] { return integer(op.operands[1]).value_or(-1).constant(); };
  switch (op.kind) {
    case Constant: return op.attrs.integer("value");
    case ProgramId: return program(static_cast<int>(op.attrs.integer("axis"))).index();
    case NumPrograms: return program(static_cast<int>(op.attrs.integer("axis"))).extent;
    case MakeRange:
      return lanes_of(function_.type(op.results[0]).shape)[0] + op.attrs.integer("start");
    case AddI: return both(&Tracer::integer, std::plus());
    case SubI: return both(&Tracer::integer, std::minus());
    case MulI: return both(&Tracer::integer, std::multiplies());
    case MinSI: return both(&Tracer::observe, sym::min);
    case MaxSI: return both(&Tracer::observe, sym::max);
    case DivSI:
    case DivUI: return divide(op, true);
    case RemSI:
    case RemUI: return divide(op, false);
    case TruncI: return integer(op.operands[0]);
    case ExtSI: return observe(op.operands[0]);
    case ExtUI: {
      if (function_.type(op.operands[0]).scalar != tile::Scalar::I1) {
        return observe_at_least(op, op.operands[0], 0);
      }
      const Mask set = mask(op.operands[0]);
      return set.is_exact ? std::optional(truth_of(set.conditions)) : std::nullopt;
    }
    case Select: {
      const Mask first = mask(op.operands[0]);
      if (!first.is_exact) return std::nullopt;
      return both(&Tracer::integer, [&](const Expr& a, const Expr& b) {
        return sym::select(truth_of(first.conditions), a, b);
      });
    }
    case ShlI:
    case ShrSI: {
      const int64_t count = right_constant().value_or(-1);
      const int bits = std::min(bit_width(function_.type(op.results[0]).scalar), 31);
      const auto x = count >= 0 && count < bits ? observe(op.operands[0]) : std::nullopt;
      if (!x) return std::nullopt;
      return op.kind == ShlI ? *x * (1LL << count) : sym::floor_div(*x, 1LL << count);
    }
    case AndI: {
      const int64_t low = right_constant().value_or(-1);
      const bool is_low_bits = low >= 0 && std::has_single_bit(static_cast<uint64_t>(low) + 1);
      const auto x = is_low_bits ? observe(op.operands[0]) : std::nullopt;
      return x ? std::optional(sym::mod(*x, low + 1)) : std::nullopt;
    }
    default: return std::nullopt;
  }
}

// Expressions round down and kernels toward zero, which is the same for positive numbers.
std::optional<Expr> Tracer::divide(const Op& op, bool for_quotient) {
  const auto a = observe_at_least(op, op.operands[0], 0);
  const auto b = a ? observe_at_least(op, op.operands[1], 1) : std::nullopt;
  if (!b) return std::nullopt;
  if (!b->has_index()) return for_quotient ? sym::floor_div(*a, *b) : sym::mod(*a, *b);
  return for_quotient ? Expr::call(Fn::FloorDiv, *a, *b, {0, a->range().hi})
                      : Expr::call(Fn::Mod, *a, *b, {0, (*b - 1).range().hi});
}

// Conditions that hold wherever the value is `holds`.
Tracer::Mask Tracer::mask(Value value, bool holds) {
  if (const auto found = masks_.find({value.id, holds}); found != masks_.end())
    return found->second;
  Mask result{.is_exact = false};
  const Op* op = definitions_[value.id];
  const auto is_true = [&](Value operand) {
    const Mask lanes = mask(operand);
    return lanes.is_exact && truth_of(lanes.conditions) == 1;
  };
  if (op == nullptr) {
    const auto flag = owners_[value.id] == nullptr ? trace_argument(value) : std::nullopt;
    if (flag && flag->value.range().lo >= 0 && flag->value.range().hi <= 1) {
      result = {{holds ? flag->value - 1 : -flag->value}};
    }
  } else if (op->kind == Constant) {
    result = {{(op->attrs.integer("value") != 0) == holds ? 0 : -1}};
  } else if (moves_lanes(*op)) {
    result = mask(op->operands[0], holds);
    for (Expr& condition : result.conditions) condition = relaid(*op, condition);
  } else if (op->kind == CmpI) {
    result = compare(*op, holds);
  } else if (op->kind == XorI && is_true(op->operands[1])) {
    result = mask(op->operands[0], !holds);
  } else if (op->kind == AndI || op->kind == OrI) {
    result = mask(op->operands[0], holds);
    const Mask other = mask(op->operands[1], holds);
    result.is_exact &= other.is_exact;
    if (holds == (op->kind == AndI)) {
      std::ranges::copy(other.conditions, std::back_inserter(result.conditions));
    } else {
      result.conditions = {truth_of(result.conditions) + truth_of(other.conditions) - 1};
    }
  }
  constexpr size_t kMostConditions = 32;
  if (result.conditions.size() > kMostConditions ||
      !std::ranges::all_of(result.conditions, is_manageable)) {
    result = {.is_exact = false};
  }
  return masks_[{value.id, holds}] = result;
}

Tracer::Mask Tracer::compare(const Op& op, bool holds) {
  using enum IntPredicate;
  const auto predicate = static_cast<IntPredicate>(op.attrs.integer("predicate"));
  const auto read = [&](Value x) {
    return predicate >= Ult ? observe_at_least(op, x, 0) : observe(x);
  };
  const auto a = read(op.operands[0]);
  const auto b = a ? read(op.operands[1]) : std::nullopt;
  if (!b) return {.is_exact = false};
  if (predicate == Eq || predicate == Ne) {
    return (predicate == Eq) == holds ? Mask{{*a - *b, *b - *a}} : Mask{{-sym::equal(*a, *b)}};
  }
  const bool is_less = predicate == Slt || predicate == Sle || predicate == Ult || predicate == Ule;
  const bool is_strict =
      predicate == Slt || predicate == Sgt || predicate == Ult || predicate == Ugt;
  const Expr slack = (is_less ? *b - *a : *a - *b) - (is_strict ? 1 : 0);
  return {{holds ? slack : -slack - 1}};
}

}  // namespace tilefuse::splice
