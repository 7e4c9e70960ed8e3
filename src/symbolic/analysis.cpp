#include "symbolic/analysis.h"

#include <algorithm>

namespace tilefuse::sym {
namespace {

// Rebuilds a polynomial with each atom replaced.
Expr map_atoms(const Expr& expr, const std::function<Expr(const AtomPtr&)>& replace) {
  std::vector<Term> terms;
  int64_t constant = expr.offset();
  for (const Term& term : expr.terms()) {
    Expr value = term.coefficient;
    for (const AtomPtr& factor : term.factors) value *= replace(factor);
    terms.insert(terms.end(), value.terms().begin(), value.terms().end());
    constant = evaluate(Fn::Add, constant, value.offset());
  }
  return Expr::sum(std::move(terms), constant);
}

std::optional<Expr> finite(int64_t bound) {
  return bound == Range{}.lo || bound == Range{}.hi ? std::nullopt : std::optional<Expr>(bound);
}

// Counts each atom from its lower bound. If no coefficient is then negative, nor is the value.
bool sizes_nonnegative(const Expr& expr) {
  if (expr.range().lo >= 0) return true;
  if (expr.hint() < 0) return false;
  bool bounded = true;
  const Expr shifted = map_atoms(expr, [&](const AtomPtr& atom) {
    // Large bounds could overflow.
    bounded &= std::abs(static_cast<double>(atom->range.lo)) < 0x1p15;
    return Expr::of(atom) + (bounded ? atom->range.lo : 0);
  });
  return bounded && shifted.offset() >= 0 &&
         std::ranges::all_of(shifted.terms(), [](const Term& t) { return t.coefficient >= 0; });
}

std::optional<Expr> bound(const Expr& expr, bool upper);

std::optional<Expr> bound_of_variable(const Expr& variable, bool upper) {
  if (const Atom* atom = variable.atom()) {
    if (atom->kind == Atom::Kind::Index) return upper ? atom->a - 1 : 0;
    if (!atom->b.has_index() && sizes_nonnegative(atom->b)) {
      if (atom->fn == Fn::Mod) return upper ? atom->b - 1 : 0;
      if (atom->fn == Fn::FloorDiv) {
        if (const auto inner = bound(atom->a, upper)) return floor_div(*inner, atom->b);
      }
    }
  }
  return finite(upper ? variable.range().hi : variable.range().lo);
}

// A bound in terms of the symbols alone.
std::optional<Expr> bound(const Expr& expr, bool upper) {
  const LinearForm form = linear_form(expr);
  Expr result = form.base;
  for (const auto& [variable, stride] : form.parts) {
    const bool rising = sizes_nonnegative(stride);
    if (!rising && !sizes_nonnegative(-stride)) return std::nullopt;
    const auto end = bound_of_variable(variable, upper == rising);
    if (!end) return std::nullopt;
    result += stride * *end;
  }
  return result;
}

Term leading_term(const Expr& expr) {
  return expr.terms().empty() ? Term{expr.offset(), {}} : expr.terms().front();
}

std::optional<Term> divide_terms(Term a, const Term& b) {
  if (evaluate(Fn::Mod, a.coefficient, b.coefficient) != 0) return std::nullopt;
  a.coefficient = evaluate(Fn::FloorDiv, a.coefficient, b.coefficient);
  for (const AtomPtr& factor : b.factors) {
    const auto found = std::ranges::find_if(
        a.factors, [&](const AtomPtr& own) { return compare(*own, *factor) == 0; });
    if (found == a.factors.end()) return std::nullopt;
    a.factors.erase(found);
  }
  return a;
}

}  // namespace

bool prove_less_equal(const Expr& a, const Expr& b) {
  if (a.range().hi <= b.range().lo && finite(a.range().hi)) return true;
  if (a.constant() && b.constant()) return a.offset() <= b.offset();
  // Near the limits of int64_t, the difference would wrap.
  constexpr int64_t kLargest = int64_t{1} << 61;
  for (const int64_t offset : {a.offset(), b.offset()}) {
    if (offset > kLargest || offset < -kLargest) return false;
  }
  const Expr gap = b - a;
  if (gap.range().lo >= 0) return true;
  const auto least = bound(gap, /*upper=*/false);
  return least && sizes_nonnegative(*least);
}

std::optional<Expr> divide_exactly(const Expr& a, const Expr& b) {
  if (b == 0) return std::nullopt;
  constexpr int kMostSteps = 64;
  const Term divisor = leading_term(b);
  Expr quotient = 0;
  Expr rest = a;
  for (int step = 0; step < kMostSteps && rest != 0; ++step) {
    const auto term = divide_terms(leading_term(rest), divisor);
    if (!term) return std::nullopt;
    quotient += Expr::of(*term);
    rest = rest - Expr::of(*term) * b;
  }
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

Expr LinearForm::stride_of(const Expr& variable) const {
  const auto found = std::ranges::find(parts, variable, &Part::variable);
  return found == parts.end() ? 0 : found->stride;
}

LinearForm linear_form(const Expr& expr) {
  if (!expr.has_index()) return {expr, {}};
  LinearForm form{expr.offset(), {}};
  for (const Term& term : expr.terms()) {
    Term variable{1, {}};
    Term stride{term.coefficient, {}};
    for (const AtomPtr& factor : term.factors) {
      (factor->has_index ? variable : stride).factors.push_back(factor);
    }
    if (variable.factors.empty()) {
      form.base += Expr::of(stride);
      continue;
    }
    const Expr key = Expr::of(variable);
    const auto found = std::ranges::find(form.parts, key, &LinearForm::Part::variable);
    if (found == form.parts.end()) {
      form.parts.push_back({key, Expr::of(stride)});
    } else {
      found->stride += Expr::of(stride);
    }
  }
  return form;
}

void for_each_atom(const Expr& expr, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : expr.terms()) {
    for (const AtomPtr& factor : term.factors) {
      visit(*factor);
      if (factor->kind == Atom::Kind::Call) {
        for_each_atom(factor->a, visit);
        for_each_atom(factor->b, visit);
      }
    }
  }
}

bool uses_index(const Expr& expr, int id) {
  bool found = false;
  for_each_atom(
      expr, [&](const Atom& atom) { found |= atom.kind == Atom::Kind::Index && atom.id == id; });
  return found;
}

Expr substitute(const Expr& expr, const std::function<std::optional<Expr>(int id)>& value_of) {
  if (!expr.has_index()) return expr;
  if (const Atom* atom = expr.atom(); atom != nullptr && atom->kind == Atom::Kind::Index) {
    return value_of(atom->id).value_or(expr);
  }
  return map_atoms(expr, [&](const AtomPtr& atom) {
    if (!atom->has_index) return Expr::of(atom);
    if (atom->kind == Atom::Kind::Call) {
      return apply(atom->fn, substitute(atom->a, value_of), substitute(atom->b, value_of));
    }
    const auto value = value_of(atom->id);
    return value ? *value : Expr::of(atom);
  });
}

Expr substitute(const Expr& expr, std::span<const Expr> values) {
  return substitute(
      expr, [&](int id) { return id < values.size() ? std::optional(values[id]) : std::nullopt; });
}

Expr recombine(const Expr& expr) {
  const auto is_digit = [](const AtomPtr& atom) {
    return atom->has_index && atom->is_call(Fn::Mod);
  };
  if (std::ranges::none_of(expr.terms(), [&](const Term& term) {
        return std::ranges::any_of(term.factors, is_digit);
      })) {
    return expr;
  }
  // With each remainder written as a difference, neighbouring digits cancel.
  const Expr expanded = map_atoms(expr, [&](const AtomPtr& atom) {
    return is_digit(atom) ? atom->a - atom->b * floor_div(atom->a, atom->b) : Expr::of(atom);
  });
  return expanded.size() < expr.size() ? expanded : expr;
}

Exprs indices(const Exprs& extents) {
  Exprs result;
  result.reserve(extents.size());
  for (const Expr& extent : extents) {
    result.push_back(Expr::index(static_cast<int>(result.size()), extent));
  }
  return result;
}

Expr flatten(const Exprs& index, const Exprs& extents) {
  Expr position = 0;
  for (size_t i = 0; i < index.size(); ++i) position = position * extents[i] + index[i];
  return recombine(position);
}

Exprs unflatten(const Expr& position, const Exprs& extents) {
  Exprs index(extents.size());
  Expr stride = 1;
  for (size_t i = extents.size(); i-- > 0;) {
    const Expr digits = floor_div(position, stride);
    index[i] = i == 0 ? digits : mod(digits, extents[i]);
    stride *= extents[i];
  }
  return index;
}

}  // namespace tilefuse::sym
