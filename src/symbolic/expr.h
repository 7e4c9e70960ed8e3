#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "symbolic/function.h"

/// Integer expressions over sizes and loop indices, kept in a canonical form: a polynomial whose
/// variables are atoms. Two expressions that compare equal have equal values; the converse holds
/// for polynomials, and for as much of division as simplify.cpp knows.
namespace tilefuse::sym {

/// Inclusive bounds. The limits of int64_t stand for "unbounded".
struct Range {
  int64_t lo = std::numeric_limits<int64_t>::min();
  int64_t hi = std::numeric_limits<int64_t>::max();
};

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient = 1;
  std::vector<AtomPtr> factors;  ///< Sorted, and never empty.
};

class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}

  /// A value that is known when the program runs. `hint` is a likely one, for choosing schedules.
  static Expr symbol(int id, Range range, int64_t hint);
  /// A variable that runs from 0 up to `extent`.
  static Expr index(int id, const Expr& extent);
  /// `fn` of the arguments, with no attempt to simplify. Use `apply`.
  static Expr call(Fn fn, Expr a, Expr b, Range range);
  static Expr of(const AtomPtr& atom);
  static Expr of(const Term& term);
  static Expr sum(std::vector<Term> terms, int64_t constant);

  /// The expression is the sum of `terms()` and `offset()`.
  const std::vector<Term>& terms() const;
  int64_t offset() const { return constant_; }

  std::optional<int64_t> constant() const;
  /// The atom, if that is all there is. Else null.
  const Atom* atom() const;
  bool has_index() const;
  Range range() const;
  /// The value when every symbol is its hint and every index is 0.
  int64_t hint() const;
  /// How many atoms it has when written out.
  int64_t size() const;
  size_t hash() const;

  std::strong_ordering operator<=>(const Expr& other) const;
  bool operator==(const Expr& other) const { return (*this <=> other) == 0; }

 private:
  struct Sum;

  int64_t constant_;
  std::shared_ptr<const Sum> sum_;  // Null for a constant, so static shapes allocate nothing.
};

using Exprs = std::vector<Expr>;

struct Atom {
  enum class Kind : uint8_t { Symbol, Index, Call };

  Kind kind = Kind::Symbol;
  int id = 0;       ///< Of a Symbol or an Index.
  Fn fn = Fn::Add;  ///< Of a Call.
  Expr a;           ///< A Call's first argument, or an Index's extent.
  Expr b;

  Range range;
  int64_t hint = 0;
  int64_t size = 1;
  size_t hash = 0;
  bool has_index = false;

  bool is_call(Fn function) const { return kind == Kind::Call && fn == function; }
};

std::strong_ordering compare(const Atom& a, const Atom& b);

Expr operator+(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
inline Expr operator-(const Expr& a) { return a * -1; }
inline Expr operator-(const Expr& a, const Expr& b) { return a + -b; }
inline Expr& operator+=(Expr& a, const Expr& b) { return a = a + b; }
inline Expr& operator*=(Expr& a, const Expr& b) { return a = a * b; }
Expr product(const Exprs& factors);

/// `fn` of the arguments, simplified. Index arithmetic may assume that a divisor is not 0.
Expr apply(Fn fn, const Expr& a, const Expr& b = 0);
Expr floor_div(const Expr& a, const Expr& b);
Expr mod(const Expr& a, const Expr& b);
inline Expr ceil_div(const Expr& a, const Expr& b) { return floor_div(a + b - 1, b); }
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

// Truth values are 0 and 1, so a product is "and" and 1 - x is "not".
Expr less_equal(const Expr& a, const Expr& b);
inline Expr less(const Expr& a, const Expr& b) { return less_equal(a + 1, b); }
Expr equal(const Expr& a, const Expr& b);
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return condition * (a - b) + b;
}

/// A double, for the Real functions.
inline Expr real(double value) { return real_bits(value); }
/// Whether an integer is free of overflow, given an estimate of it that was computed in doubles.
Expr has_not_wrapped(const Expr& integer, const Expr& estimate);

std::ostream& operator<<(std::ostream& out, const Expr& expr);

}  // namespace tilefuse::sym

template <>
struct std::hash<tilefuse::sym::Expr> {
  size_t operator()(const tilefuse::sym::Expr& expr) const { return expr.hash(); }
};
