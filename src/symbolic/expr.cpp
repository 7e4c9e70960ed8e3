#include "symbolic/expr.h"

#include <algorithm>
#include <iterator>
#include <ostream>

namespace tilefuse::sym {

struct Expr::Sum {
  std::vector<Term> terms;
  Range range{0, 0};
  int64_t hint = 0;
  int64_t size = 0;
  size_t hash = 0;
  bool has_index = false;
};

namespace {

constexpr Range kAnything;
constexpr int64_t kLargestSize = int64_t{1} << 40;

size_t mix(size_t seed, size_t value) {
  const size_t mixed = (seed ^ (seed >> 29U) ^ value) * 0x9e3779b97f4a7c15ULL;
  return mixed + (mixed >> 31U) + 1;
}

bool unbounded(int64_t bound) { return bound == kAnything.lo || bound == kAnything.hi; }

int64_t add_bounds(int64_t a, int64_t b, int64_t unknown) {
  int64_t sum = 0;
  return unbounded(a) || unbounded(b) || __builtin_add_overflow(a, b, &sum) ? unknown : sum;
}

int64_t multiply_bounds(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t result = 0;
  if (unbounded(a) || unbounded(b) || __builtin_mul_overflow(a, b, &result)) {
    return (a < 0) == (b < 0) ? kAnything.hi : kAnything.lo;
  }
  return result;
}

Range add(Range a, Range b) {
  return {add_bounds(a.lo, b.lo, kAnything.lo), add_bounds(a.hi, b.hi, kAnything.hi)};
}

Range multiply(Range a, Range b) {
  const auto [lo, hi] = std::minmax({multiply_bounds(a.lo, b.lo), multiply_bounds(a.lo, b.hi),
                                     multiply_bounds(a.hi, b.lo), multiply_bounds(a.hi, b.hi)});
  return {lo, hi};
}

// Graded lexicographic: products keep this order, which long division relies on.
std::strong_ordering compare_factors(const Term& a, const Term& b) {
  if (const auto order = b.factors.size() <=> a.factors.size(); order != 0) return order;
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const auto order = compare(*a.factors[i], *b.factors[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

Term multiply(const Term& a, const Term& b) {
  Term result{evaluate(Fn::Mul, a.coefficient, b.coefficient), {}};
  std::ranges::merge(a.factors, b.factors, std::back_inserter(result.factors),
                     [](const AtomPtr& x, const AtomPtr& y) { return compare(*x, *y) < 0; });
  // A truth value is its own square.
  const auto repeats = std::ranges::unique(result.factors, [](const AtomPtr& x, const AtomPtr& y) {
    return x->range.lo == 0 && x->range.hi == 1 && compare(*x, *y) == 0;
  });
  result.factors.erase(repeats.begin(), repeats.end());
  return result;
}

Expr finish(Atom atom) {
  if (atom.range.lo == atom.range.hi && !unbounded(atom.range.lo)) return atom.range.lo;
  atom.hash = mix(mix(static_cast<size_t>(atom.kind), atom.id), static_cast<size_t>(atom.fn));
  atom.hash = mix(mix(atom.hash, atom.a.hash()), atom.b.hash());
  return Expr::of(std::make_shared<const Atom>(std::move(atom)));
}

void print(std::ostream& out, const Atom& atom) {
  if (atom.kind != Atom::Kind::Call) {
    out << (atom.kind == Atom::Kind::Symbol ? 's' : 'i') << atom.id;
    return;
  }
  out << name_of(atom.fn) << '(' << atom.a;
  if (arity(atom.fn) == 2) out << ", " << atom.b;
  out << ')';
}

}  // namespace

Expr Expr::symbol(int id, Range range, int64_t hint) {
  return finish({.kind = Atom::Kind::Symbol, .id = id, .range = range, .hint = hint});
}

Expr Expr::index(int id, const Expr& extent) {
  const int64_t longest = extent.range().hi;
  if (longest <= 1) return 0;
  return finish({.kind = Atom::Kind::Index,
                 .id = id,
                 .a = extent,
                 .range = {0, add_bounds(longest, -1, kAnything.hi)},
                 .has_index = true});
}

Expr Expr::call(Fn fn, Expr a, Expr b, Range range) {
  Atom atom{.kind = Atom::Kind::Call, .fn = fn, .a = std::move(a), .b = std::move(b)};
  atom.range = range;
  atom.hint = evaluate(fn, atom.a.hint(), atom.b.hint());
  atom.size = 1 + atom.a.size() + atom.b.size();
  atom.has_index = atom.a.has_index() || atom.b.has_index();
  return finish(std::move(atom));
}

Expr Expr::of(const AtomPtr& atom) { return sum({Term{1, {atom}}}, 0); }
Expr Expr::of(const Term& term) { return term.factors.empty() ? term.coefficient : sum({term}, 0); }

Expr Expr::sum(std::vector<Term> terms, int64_t constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  Sum sum;
  for (Term& term : terms) {
    if (!sum.terms.empty() && compare_factors(sum.terms.back(), term) == 0) {
      int64_t& coefficient = sum.terms.back().coefficient;
      coefficient = evaluate(Fn::Add, coefficient, term.coefficient);
    } else {
      sum.terms.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });

  for (const Term& term : sum.terms) {
    Range range{term.coefficient, term.coefficient};
    int64_t hint = term.coefficient;
    sum.hash = mix(sum.hash, term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      range = multiply(range, factor->range);
      hint = evaluate(Fn::Mul, hint, factor->hint);
      sum.size = std::min(sum.size + factor->size, kLargestSize);
      sum.hash = mix(sum.hash, factor->hash);
      sum.has_index |= factor->has_index;
    }
    sum.range = add(sum.range, range);
    sum.hint = evaluate(Fn::Add, sum.hint, hint);
  }

  Expr result(constant);
  if (!sum.terms.empty()) result.sum_ = std::make_shared<const Sum>(std::move(sum));
  return result;
}

const std::vector<Term>& Expr::terms() const {
  static const std::vector<Term> none;
  return sum_ ? sum_->terms : none;
}

std::optional<int64_t> Expr::constant() const {
  return sum_ ? std::nullopt : std::optional(constant_);
}

const Atom* Expr::atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

bool Expr::has_index() const { return sum_ && sum_->has_index; }
int64_t Expr::hint() const { return evaluate(Fn::Add, constant_, sum_ ? sum_->hint : 0); }
int64_t Expr::size() const { return sum_ ? sum_->size : 0; }
size_t Expr::hash() const { return mix(sum_ ? sum_->hash : 0, constant_); }

Range Expr::range() const {
  const Range own{constant_, constant_};
  return sum_ ? add(sum_->range, own) : own;
}

std::strong_ordering Expr::operator<=>(const Expr& other) const {
  if (const auto order = constant_ <=> other.constant_; order != 0) return order;
  if (sum_ == other.sum_) return std::strong_ordering::equal;
  if (const auto order = terms().size() <=> other.terms().size(); order != 0) return order;
  if (const auto order = sum_->hash <=> other.sum_->hash; order != 0) return order;
  for (size_t i = 0; i < terms().size(); ++i) {
    const Term& a = terms()[i];
    const Term& b = other.terms()[i];
    if (const auto order = a.coefficient <=> b.coefficient; order != 0) return order;
    if (const auto order = compare_factors(a, b); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  return std::tie(a.kind, a.id, a.fn, a.a, a.b) <=> std::tie(b.kind, b.id, b.fn, b.a, b.b);
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms = a.terms();
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Expr::sum(std::move(terms), evaluate(Fn::Add, a.offset(), b.offset()));
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  const auto add_scaled = [&](const Expr& expr, int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : expr.terms()) {
      terms.push_back({evaluate(Fn::Mul, term.coefficient, scale), term.factors});
    }
  };
  add_scaled(a, b.offset());
  add_scaled(b, a.offset());
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) terms.push_back(multiply(x, y));
  }
  return Expr::sum(std::move(terms), evaluate(Fn::Mul, a.offset(), b.offset()));
}

Expr product(const Exprs& factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result *= factor;
  return result;
}

std::ostream& operator<<(std::ostream& out, const Expr& expr) {
  if (expr.terms().empty()) return out << expr.offset();
  const char* plus = "";
  for (const Term& term : expr.terms()) {
    out << plus;
    plus = " + ";
    if (term.coefficient != 1) out << term.coefficient << '*';
    const char* times = "";
    for (const AtomPtr& factor : term.factors) {
      print(out << times, *factor);
      times = "*";
    }
  }
  return expr.offset() == 0 ? out : out << " + " << expr.offset();
}

}  // namespace tilefuse::sym
