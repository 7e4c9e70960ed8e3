#include "cpu/evaluator.h"

#include <algorithm>

#include "cpu/diagnostics.h"
#include "cpu/elementwise.h"
#include "support/error.h"

namespace tilefuse::cpu {

using tile::Op;
using tile::OpKind;
using tile::Value;

namespace {

/// Lanes that agree form a line too.
std::optional<Lanes> as_line(const Lanes& lanes) {
  if (lanes.first) return lanes;
  if (!lanes.is_uniform()) return std::nullopt;
  return Lanes{lanes.value, lanes.value, lanes.value.code().index(0)};
}

/// The pattern of `value`, which is `a + b`, `a - b` or `a * b`.
Lanes arithmetic(Binary op, Val value, const Lanes& a, const Lanes& b) {
  const auto left = as_line(a);
  const auto right = as_line(b);
  if (!value.is_vector() || value.type().bits < 32 || !left || !right) return {value};
  Code& code = value.code();
  const Val first = code.binary(op, left->first, right->first);
  if (op != Binary::Mul) return {value, first, code.binary(op, left->step, right->step)};
  if (a.is_uniform()) return {value, first, right->step * convert(a.value, kI64)};
  if (b.is_uniform()) return {value, first, left->step * convert(b.value, kI64)};
  return {value};
}

Lanes add(const Lanes& a, const Lanes& b) {
  return arithmetic(Binary::Add, a.value + b.value, a, b);
}

Lanes scale(const Lanes& a, Val factor) {
  if (factor.known() == 0) return {factor};
  return arithmetic(Binary::Mul, a.value * factor, a, {factor});
}

Lanes add_to_pointers(const Lanes& pointers, const Lanes& offsets, int bytes) {
  Code& code = pointers.value.code();
  const auto moved = [&](Val from, Val by) { return code.offset(from, convert(by, kI64) * bytes); };
  Lanes sum{moved(pointers.value, offsets.value)};
  if (sum.is_uniform()) return sum;
  const auto left = as_line(pointers);
  const auto right = as_line(offsets);
  if (left && right) {
    sum.first = moved(left->first, right->first);
    sum.step = left->step + right->step * bytes;
  } else if (pointers.is_uniform() && offsets.value.type().bits >= 32) {
    sum.base = pointers.value;
    sum.offsets = offsets.value;
  } else if (pointers.offsets && offsets.is_uniform()) {
    sum.base = moved(pointers.base, offsets.value);
    sum.offsets = pointers.offsets;
  }
  return sum;
}

Lanes compute_lanes(Context& context, const Op& op, const std::vector<Lanes>& x) {
  const tile::Type& type = context.type(op.results[0]);
  if (op.kind == OpKind::AddPtr) return add_to_pointers(x[0], x[1], element_bytes(type.pointee()));

  Vals operands;
  for (const Lanes& lanes : x) operands.push_back(lanes.value);
  const Val value = compute(context, op, operands);
  switch (op.kind) {
    case OpKind::AddI: return arithmetic(Binary::Add, value, x[0], x[1]);
    case OpKind::SubI: return arithmetic(Binary::Sub, value, x[0], x[1]);
    case OpKind::MulI: return arithmetic(Binary::Mul, value, x[0], x[1]);
    case OpKind::ExtSI:
      return x[0].first ? Lanes{value, convert(x[0].first, value.type()), x[0].step} : Lanes{value};
    case OpKind::Bitcast:
      return type.is_pointer() ? Lanes{value, x[0].first, x[0].step} : Lanes{value};
    case OpKind::Select:
      // As in wrapping a negative index, once for a whole row.
      if (x[0].is_uniform() && x[1].first && x[2].first) {
        return {value, select(x[0].value, x[1].first, x[2].first),
                select(x[0].value, x[1].step, x[2].step)};
      }
      return {value};
    default: return {value};
  }
}

}  // namespace

Evaluator::Evaluator(Context& context, int loops)
    : context_(context),
      code_(context.code),
      levels_(1),
      coordinates_(loops),
      active_(code_.boolean(true)) {}

void Evaluator::descend(const std::function<void()>& loop) {
  levels_.back().hoisted = code_.here();
  Label start = code_.new_label();
  code_.move_to(start);
  levels_.emplace_back();
  loop();
  levels_.pop_back();
  active_ = code_.boolean(true);

  Label end = code_.here();
  code_.move_to(levels_.back().hoisted);
  code_.jump(start);
  code_.move_to(end);
}

void Evaluator::set_position(int coordinate, Val position, int lanes, Val active) {
  levels_.back().known.clear();
  active_ = active ? active : code_.boolean(true);
  coordinates_[coordinate] = {{position}, depth()};
  if (lanes == 1) return;
  coordinates_[coordinate].lanes = {code_.iota(kI64.with_lanes(lanes)) + position, position,
                                    code_.index(1)};
}

Val Evaluator::position(int coordinate) const {
  const Lanes& lanes = coordinates_[coordinate].lanes;
  return lanes.first ? lanes.first : lanes.value;
}

Index Evaluator::pinned(Index index, int coordinate, Val position) {
  std::ranges::replace(index, coordinate,
                       add_coordinate({{position}, position.is_constant() ? 0 : depth()}));
  return index;
}

Evaluator::Element Evaluator::at_level(size_t level, const std::function<Lanes()>& emit) {
  if (level == depth()) return {emit(), level};
  Label resume = code_.here();
  code_.move_to(levels_[level].hoisted);
  const Lanes lanes = emit();
  levels_[level].hoisted = code_.here();
  code_.move_to(resume);
  return {lanes, level};
}

Evaluator::Element Evaluator::combine(const std::vector<Element>& inputs,
                                      const std::function<Lanes()>& emit) {
  size_t level = 0;
  for (const Element& input : inputs) level = std::max(level, input.level);
  return at_level(level, emit);
}

Evaluator::Element Evaluator::coordinate(int id) const {
  return id == kZero ? Element{{code_.index(0)}} : coordinates_.at(id);
}

int Evaluator::add_coordinate(const Element& element) {
  coordinates_.push_back(element);
  return static_cast<int>(coordinates_.size()) - 1;
}

Evaluator::Element Evaluator::element(Value value, const Index& index) {
  if (!context_.type(value).is_tile()) return {{context_[value]}};
  const Site site{value.id, index};
  for (const Level& level : levels_) {
    if (const auto found = level.known.find(site); found != level.known.end()) return found->second;
  }
  const Element result = context_[value]
                             ? read(value, flat_position(context_.type(value).shape, index))
                             : follow_recipe(*context_.analysis.definition(value), value, index);
  levels_[result.level].known.emplace(site, result);
  return result;
}

Evaluator::Element Evaluator::mask_element(Value mask, const Index& index) {
  if (!mask) return {{code_.boolean(true)}};
  if (assumed_.contains({mask.id, index})) return {{code_.boolean(true)}, depth()};
  const Analysis& analysis = context_.analysis;
  const Op* op = analysis.definition(mask);
  if (assumed_.empty() || context_[mask] || (op->kind != OpKind::AndI && !analysis.is_view(*op))) {
    return element(mask, index);
  }
  const Element left = mask_element(op->operands[0], analysis.operand_index(*op, 0, index));
  if (op->kind != OpKind::AndI) return left;
  const Element right = mask_element(op->operands[1], index);
  return combine({left, right}, [&] { return Lanes{left.lanes.value & right.lanes.value}; });
}

Evaluator::Element Evaluator::follow_recipe(const Op& op, Value value, const Index& index) {
  const Analysis& analysis = context_.analysis;
  TF_CHECK(analysis.is_lazy(op), info(op.kind).name, " is in no buffer");
  if (analysis.is_view(op)) return element(op.operands[0], analysis.operand_index(op, 0, index));
  switch (op.kind) {
    case OpKind::Iota: return coordinate(index[op.attrs.integer("axis")]);
    case OpKind::MakeRange: {
      const Element along = coordinate(index[0]);
      return combine({along}, [&]() -> Lanes {
        const Lanes& lanes = along.lanes;
        const int64_t start = op.attrs.integer("start");
        if (!lanes.first) return {convert(lanes.value, kI32) + start};
        const Val first = convert(lanes.first, kI32) + start;
        const Val steps = code_.iota(kI32.with_lanes(lanes.value.lanes()));
        return {steps * convert(lanes.step, kI32) + first, first, lanes.step};
      });
    }
    case OpKind::Strided: {
      Vals strides;
      for (size_t i = 1; i < op.operands.size(); ++i) strides.push_back(context_[op.operands[i]]);
      const Element offset = dot(index, strides);
      return combine({offset}, [&] {
        return add_to_pointers({context_[op.operands[0]]}, offset.lanes,
                               element_bytes(context_.type(value).pointee()));
      });
    }
    case OpKind::Load: return load(op, index);
    case OpKind::Reshape:
    case OpKind::Cat:
    case OpKind::Join:
    case OpKind::Split:
    case OpKind::Gather: return rearranged(op, value, index);
    default: return elementwise(op, index);
  }
}

Evaluator::Element Evaluator::elementwise(const Op& op, const Index& index) {
  std::vector<Element> inputs;
  std::vector<Lanes> operands;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const bool is_condition = op.kind == OpKind::Select && i == 0;
    inputs.push_back(is_condition ? mask_element(op.operands[i], index)
                                  : element(op.operands[i], index));
    operands.push_back(inputs.back().lanes);
  }
  return combine(inputs, [&] { return compute_lanes(context_, op, operands); });
}

Evaluator::Element Evaluator::load(const Op& op, const Index& index) {
  const Ty type = register_type(context_.type(op.results[0]));
  const Element pointers = element(op.operands[0], index);
  const Element mask = mask_element(mask_of(op), index);
  const Element other =
      op.operands.size() > 2 ? element(op.operands[2], index) : Element{{code_.zero(type)}};
  return combine({pointers, mask, other}, [&] {
    Val enabled = mask.lanes.value;
    if (!pointers.lanes.is_uniform() || enabled.is_vector()) enabled = enabled & active_;
    check_bounds(context_, op, pointers.lanes, enabled);
    return Lanes{
        load_lanes(type, pointers.lanes, enabled, other.lanes.value, op.attrs.has("isVolatile"))};
  });
}

Evaluator::Element Evaluator::rearranged(const Op& op, Value value, const Index& index) {
  const Value source = op.operands[0];
  const tile::Shape& shape = context_.type(source).shape;
  // Lanes that do not exist, and bad indices, must still stay inside the buffer.
  const auto clamped = [&](const Element& position, int64_t start, Val length) {
    return combine({position}, [&] {
      const Val inside = convert(position.lanes.value, kI64) - start;
      return Lanes{min(max(inside, 0), length - 1)};
    });
  };
  const auto either = [&](const Element& position, int64_t limit, const Element& a,
                          const Element& b) {
    return combine({position, a, b}, [&] {
      return Lanes{select(position.lanes.value < limit, a.lanes.value, b.lanes.value)};
    });
  };

  switch (op.kind) {
    case OpKind::Reshape: return read(source, flat_position(context_.type(value).shape, index));
    case OpKind::Join: {
      const Index outer(index.begin(), index.end() - 1);
      return either(coordinate(index.back()), 1, element(source, outer),
                    element(op.operands[1], outer));
    }
    case OpKind::Split: {
      Index inner = index;
      inner.push_back(add_coordinate({{code_.index(value == op.results[0] ? 0 : 1)}}));
      return element(source, inner);
    }
    case OpKind::Cat: {
      const Element position = flat_position(context_.type(value).shape, index);
      const int64_t half = *static_size(shape);
      const Value second = op.operands[1];
      return either(
          position, half, read(source, clamped(position, 0, code_.index(half))),
          read(second, clamped(position, half, context_.elements(context_.type(second).shape))));
    }
    default: {
      const int64_t axis = op.attrs.integer("axis");
      Index from = index;
      from[axis] =
          add_coordinate(clamped(element(op.operands[1], index), 0, context_.length(shape[axis])));
      return element(source, from);
    }
  }
}

Evaluator::Element Evaluator::dot(const Index& index, const Vals& strides) {
  // Adding the outer terms first keeps their sum out of the inner loops.
  std::vector<Element> terms;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (index[axis] == kZero || strides[axis].known() == 0) continue;
    const Element along = coordinate(index[axis]);
    terms.push_back(combine({along}, [&] { return scale(along.lanes, strides[axis]); }));
  }
  std::ranges::stable_sort(terms, {}, &Element::level);
  Element sum{{code_.index(0)}};
  for (const Element& term : terms) {
    sum = combine({sum, term}, [&] { return add(sum.lanes, term.lanes); });
  }
  return sum;
}

Evaluator::Element Evaluator::flat_position(const tile::Shape& shape, const Index& index) {
  Vals strides(shape.size());
  at_level(0, [&] {
    Val stride = code_.index(1);
    for (size_t axis = shape.size(); axis-- > 0;) {
      strides[axis] = stride;
      stride = stride * context_.length(shape[axis]);
    }
    return Lanes{};
  });
  return dot(index, strides);
}

Evaluator::Element Evaluator::read(Value tile, const Element& position) {
  const Ty type = register_type(context_.type(tile));
  return combine({position}, [&] {
    const Lanes pointers = add_to_pointers({context_[tile]}, position.lanes, type.element_bytes());
    if (pointers.is_uniform()) return Lanes{load_scratch(type, pointers.value)};
    if (pointers.first && pointers.step.known() == type.element_bytes()) {
      return Lanes{load_scratch(type.with_lanes(pointers.value.lanes()), pointers.first)};
    }
    return Lanes{load_lanes(type, pointers, active_, code_.zero(type))};
  });
}

Val Evaluator::address(Val buffer, const tile::Type& type, const Index& index) {
  const Lanes position = flat_position(type.shape, index).lanes;
  return code_.offset(buffer,
                      (position.first ? position.first : position.value) * element_bytes(type));
}

AddressGrid measure_addresses(Context& context, Value pointers) {
  Code& code = context.code;
  const tile::Type& type = context.type(pointers);
  const Index natural = natural_index(type.shape);
  const auto loops = static_cast<int>(loop_shape(type.shape).size());
  Evaluator evaluator(context, loops);
  const auto address = [&](int stepped) {
    Index index = natural;
    for (int c = 0; c < loops; ++c) index = evaluator.pinned(index, c, code.index(c == stepped));
    return bitcast(evaluator.lanes(pointers, index).value, kI64);
  };

  AddressGrid grid{address(kZero), {}};
  for (int c = 0; c < loops; ++c) {
    const auto slope = context.analysis.slope(pointers, natural, c);
    grid.strides.push_back(slope ? code.index(*slope * element_bytes(type.pointee()))
                                 : address(c) - grid.start);
  }
  return grid;
}

}  // namespace tilefuse::cpu
