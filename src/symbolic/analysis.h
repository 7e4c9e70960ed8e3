#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "symbolic/expr.h"

/// Questions about expressions, and rewrites of them.
namespace tilefuse::sym {

/// True only if `a <= b` for all values of the symbols and indices.
bool prove_less_equal(const Expr& a, const Expr& b);
inline bool prove_less(const Expr& a, const Expr& b) { return prove_less_equal(a + 1, b); }

/// `a / b`, if the polynomials divide with nothing left.
std::optional<Expr> divide_exactly(const Expr& a, const Expr& b);

/// An expression as base + sum(stride * variable), where only the variables hold indices.
struct LinearForm {
  struct Part {
    Expr variable;  ///< An index, or a product of atoms that each have one in them.
    Expr stride;
  };

  Expr base;
  std::vector<Part> parts;

  /// 0 for a variable that has no part.
  Expr stride_of(const Expr& variable) const;
};

LinearForm linear_form(const Expr& expr);

/// Visits every atom, those inside calls included.
void for_each_atom(const Expr& expr, const std::function<void(const Atom&)>& visit);
bool uses_index(const Expr& expr, int id);

/// Replaces each index for which `value_of` gives something, all at once.
Expr substitute(const Expr& expr, const std::function<std::optional<Expr>(int id)>& value_of);
/// Replaces index k by `values[k]`.
Expr substitute(const Expr& expr, std::span<const Expr> values);

/// Undoes a split into digits, as in 8 * (i // 8) + i % 8, where that leaves a shorter expression.
Expr recombine(const Expr& expr);

/// The indices 0, 1, ... with these extents.
Exprs indices(const Exprs& extents);
/// The position of an element in row-major order, and the reverse.
Expr flatten(const Exprs& index, const Exprs& extents);
Exprs unflatten(const Expr& position, const Exprs& extents);

}  // namespace tilefuse::sym
