#include "cpu/row_split.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace tilefuse::cpu {

using tile::IntPredicate;
using tile::Op;
using tile::OpKind;
using tile::Value;

namespace {

constexpr size_t kMostValuesExamined = 512;

bool is_less(IntPredicate p) {
  using enum IntPredicate;
  return p == Slt || p == Sle || p == Ult || p == Ule;
}

bool is_strict(IntPredicate p) {
  using enum IntPredicate;
  return p == Slt || p == Sgt || p == Ult || p == Ugt;
}

bool is_unsigned(IntPredicate p) { return p >= IntPredicate::Ult; }

IntPredicate swapped(IntPredicate p) {
  using enum IntPredicate;
  static constexpr std::array kSwapped{Eq, Ne, Sgt, Sge, Slt, Sle, Ugt, Uge, Ult, Ule};
  return kSwapped[static_cast<int>(p)];
}

}  // namespace

bool RowSplit::Term::is_upper_bound() const {
  return slope != 0 && is_less(predicate) == (slope > 0);
}

RowSplit::RowSplit(Context& context, const Nest& nest)
    : context_(context),
      inner_(static_cast<int>(nest.shape.size()) - 1),
      length_(nest.shape.back()) {
  std::set<Site> seen;
  for (const Root& root : nest.roots) {
    const std::vector<Value> inputs = root.inputs();
    const Index index = natural_index(context.type(inputs[0]).shape);
    visit_tiles(context.analysis, inputs, [&](Value value, const Index& at) {
      if (context[value]) return false;
      const Op& op = *context.analysis.definition(value);
      if (op.kind == OpKind::Load) note_mask(mask_of(op), at);
      return true;
    });
    if (root.op != nullptr && root.op->kind == OpKind::Store) {
      note_mask(mask_of(*root.op), index);
      has_dead_part_ &= ends(mask_of(*root.op), index, false);
    } else {
      for (const Value input : inputs) has_dead_part_ &= settles(input, index, false, seen);
    }
  }
  has_dead_part_ &= !dead_masks_.empty();
}

/// Whether the value needs neither memory nor a buffer, which may have been reused by now.
bool RowSplit::is_formula(Value value) const {
  bool formula = context_.analysis.is_symbolic(value);
  visit_tiles(context_.analysis, {value},
              [&](Value tile, const Index&) { return formula &= !context_[tile]; });
  return formula;
}

/// With `symbolic`, only terms that can be computed at any later time are taken.
void RowSplit::collect_terms(Value mask, const Index& index, bool symbolic, Terms& terms) const {
  const Analysis& analysis = context_.analysis;
  if (!mask || std::ranges::count(index, kComputed) > 0) return;
  const bool usable = !symbolic || is_formula(mask);
  if (!analysis.type(mask).is_tile() || analysis.slope(mask, index, inner_) == 0) {
    if (usable) terms.push_back({mask, analysis.type(mask).is_tile() ? index : Index()});
    return;
  }
  if (context_[mask]) return;
  const Op& op = *analysis.definition(mask);
  if (op.kind == OpKind::AndI || analysis.is_view(op)) {
    for (size_t i = 0; i < op.operands.size(); ++i) {
      collect_terms(op.operands[i], analysis.operand_index(op, i, index), symbolic, terms);
    }
  }
  if (op.kind != OpKind::CmpI || !usable) return;
  const auto predicate = static_cast<IntPredicate>(op.attrs.integer("predicate"));
  const auto left = analysis.slope(op.operands[0], index, inner_);
  const auto right = analysis.slope(op.operands[1], index, inner_);
  if (predicate <= IntPredicate::Ne || !left || !right || (*left != 0 && *right != 0)) return;
  terms.push_back({mask, index, *left + *right, *left != 0 ? 0 : 1,
                   *left != 0 ? predicate : swapped(predicate)});
}

void RowSplit::note_mask(Value mask, const Index& index) {
  Terms terms;
  collect_terms(mask, index, false, terms);
  for (const Term& term : terms) {
    if (term.slope == 0 || !comparisons_.emplace(term.value.id, term.index).second) continue;
    body_terms_.push_back(term);
    has_lower_bounds_ |= !term.is_upper_bound();
  }
}

/// Whether the mask is false from some position on, which the dead part then starts after.
bool RowSplit::ends(Value mask, const Index& index, bool symbolic) {
  Terms terms;
  collect_terms(mask, index, symbolic, terms);
  std::erase_if(terms, [](const Term& term) { return term.slope != 0 && !term.is_upper_bound(); });
  if (std::ranges::none_of(terms, &Term::is_upper_bound)) return false;
  dead_masks_.push_back(std::move(terms));
  return true;
}

/// Whether the value stops changing along the row once its masks have ended.
bool RowSplit::settles(Value value, const Index& index, bool behind_buffer, std::set<Site>& seen) {
  const Analysis& analysis = context_.analysis;
  if (!analysis.type(value).is_tile() || analysis.slope(value, index, inner_) == 0) return true;
  if (!seen.emplace(value.id, index).second) return true;
  const Op* op = analysis.definition(value);
  if (op == nullptr || !analysis.is_lazy(*op) || seen.size() > kMostValuesExamined) return false;
  behind_buffer |= static_cast<bool>(context_[value]);

  const auto operand_settles = [&](size_t i) {
    return settles(op->operands[i], analysis.operand_index(*op, i, index), behind_buffer, seen);
  };
  if (op->kind == OpKind::Load) {
    return ends(mask_of(*op), index, behind_buffer) &&
           (op->operands.size() < 3 || operand_settles(2));
  }
  if (op->kind == OpKind::Select && ends(op->operands[0], index, behind_buffer)) {
    return operand_settles(2);
  }
  if (!info(op->kind).elementwise && !analysis.is_view(*op)) return false;
  for (size_t i = 0; i < op->operands.size(); ++i) {
    if (!operand_settles(i)) return false;
  }
  return true;
}

RowSplit::Span RowSplit::span_of(const Term& term, Evaluator& evaluator) const {
  Code& code = context_.code;
  const Val zero = code.index(0);
  const Val length = context_.length(length_);
  const auto at = [&](Value value, Val position) {
    return evaluator.lanes(value, evaluator.pinned(term.index, inner_, position)).value;
  };
  if (term.slope == 0) {
    const Val end = select(at(term.value, zero), length, 0);
    return {zero, end, end};
  }

  const Op& comparison = *context_.analysis.definition(term.value);
  const Value varying = comparison.operands[term.varying];
  Val first = convert(at(varying, zero), kI64);
  Val last = convert(at(varying, length - 1), kI64);
  Val bound = convert(at(comparison.operands[1 - term.varying], zero), kI64);
  Val exact = code.boolean(true);
  if (is_unsigned(term.predicate)) exact = (first | last | bound) >= 0;
  if (term.slope < 0) {
    // Complementing reverses the order, and cannot overflow.
    first = ~first;
    last = ~last;
    bound = ~bound;
  }
  const int64_t slope = std::abs(term.slope);
  exact = exact & (last >= first) & equal(last - first, (length - 1) * slope);

  // The number of positions that come before the comparison changes its answer.
  const bool excludes_bound = is_strict(term.predicate) == term.is_upper_bound();
  const Val distance = max(min(bound, last), first) - first;
  const Val count = excludes_bound ? select(bound > last, length, (distance + (slope - 1)) / slope)
                                   : select(bound >= first, distance / slope + 1, 0);
  if (!term.is_upper_bound()) return {select(exact, count, length), length, length};
  return {zero, select(exact, count, 0), select(exact, count, length)};
}

RowSplit::Bounds RowSplit::measure(Evaluator& evaluator) const {
  std::map<Site, Span> spans;
  const auto span = [&](const Term& term) {
    const Site site{term.value.id, term.index};
    if (!spans.contains(site)) spans[site] = span_of(term, evaluator);
    return spans[site];
  };
  const Val zero = context_.code.index(0);
  const Val length = context_.length(length_);
  const auto lower = [&](Val a, Val b) { return a.raw() == length.raw() ? b : min(a, b); };

  Bounds bounds{zero, length, length};
  for (const Term& term : body_terms_) {
    if (term.is_upper_bound()) {
      bounds.body_end = lower(bounds.body_end, span(term).end);
    } else {
      bounds.body_begin = max(bounds.body_begin, span(term).begin);
    }
  }
  if (!has_dead_part_) return bounds;
  bounds.dead_begin = {};
  for (const Terms& terms : dead_masks_) {
    Val false_from = length;
    for (const Term& term : terms) false_from = lower(false_from, span(term).false_from);
    bounds.dead_begin = bounds.dead_begin ? max(bounds.dead_begin, false_from) : false_from;
  }
  return bounds;
}

}  // namespace tilefuse::cpu
