#include "symbolic/tape_builder.h"

#include "support/error.h"

namespace tilefuse::sym {

Slot TapeBuilder::slot(const Expr& expr) {
  if (const auto found = slots_.find(expr); found != slots_.end()) return found->second;
  TF_CHECK(!expr.has_index(), expr);
  const Slot result = emit(expr);
  slots_.emplace(expr, result);
  return result;
}

std::vector<Slot> TapeBuilder::slots(const Exprs& exprs) {
  std::vector<Slot> result;
  result.reserve(exprs.size());
  for (const Expr& expr : exprs) result.push_back(slot(expr));
  return result;
}

std::vector<int64_t> TapeBuilder::hints() const {
  std::vector<int64_t> values(tape_.size());
  for (const auto& [expr, slot] : slots_) {
    if (tape_[slot].kind == Instruction::Kind::Symbol) values[slot] = expr.hint();
  }
  evaluate(tape_, values);
  return values;
}

Slot TapeBuilder::emit(const Expr& expr) {
  if (expr.constant()) return append({.constant = expr.offset()});
  if (const Atom* atom = expr.atom()) {
    if (atom->kind == Atom::Kind::Symbol) return append({.kind = Instruction::Kind::Symbol});
    const Slot a = slot(atom->a);
    return apply(atom->fn, a, slot(atom->b));
  }
  std::optional<Slot> sum;
  if (expr.offset() != 0) sum = slot(expr.offset());
  for (const Term& term : expr.terms()) {
    std::optional<Slot> value;
    if (term.coefficient != 1) value = slot(term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      const Slot next = slot(Expr::of(factor));
      value = value ? apply(Fn::Mul, *value, next) : next;
    }
    sum = sum ? apply(Fn::Add, *sum, *value) : *value;
  }
  return *sum;
}

Slot TapeBuilder::append(const Instruction& instruction) {
  tape_.push_back(instruction);
  return static_cast<Slot>(tape_.size() - 1);
}

Slot TapeBuilder::apply(Fn fn, Slot a, Slot b) {
  const auto [entry, fresh] = applied_.try_emplace({fn, a, b});
  if (fresh) entry->second = append({.kind = Instruction::Kind::Apply, .fn = fn, .a = a, .b = b});
  return entry->second;
}

}  // namespace tilefuse::sym
