// The functions that are not polynomial, each of which simplifies as it is made.

#include <algorithm>
#include <numeric>

#include "symbolic/analysis.h"
#include "symbolic/expr.h"

namespace tilefuse::sym {
namespace {

constexpr Range kAnything;
constexpr Range kTruth{0, 1};

bool is_size(const Expr& b) { return !b.has_index() && prove_less_equal(0, b); }

/// A dividend as quotient * divisor + rest.
struct Division {
  Expr quotient;
  Expr rest;
};

// Moves into the quotient whatever plainly divides.
Division separate(const Expr& a, const Expr& b) {
  Division result;
  const auto place = [&](const Expr& variable, const Expr& stride) {
    if (const auto times = divide_exactly(stride, b)) {
      result.quotient += *times * variable;
    } else {
      result.rest += stride * variable;
    }
  };
  const LinearForm form = linear_form(a);
  for (const auto& [variable, stride] : form.parts) place(variable, stride);

  const Expr constant = form.base.offset();
  if (divide_exactly(form.base, b)) {
    place(1, form.base);
  } else if (const auto times = divide_exactly(form.base + 1, b); times && !b.constant()) {
    // The last index of a range whose length is a multiple of b.
    result.quotient += *times - 1;
    result.rest += b - 1;
  } else {
    for (const Term& term : form.base.terms()) place(1, Expr::of(term));
    result.quotient += b.constant() ? floor_div(constant, b) : 0;
    result.rest += b.constant() ? mod(constant, b) : constant;
  }
  return result;
}

// The k for which k * b <= rest < (k + 1) * b always holds, if one is found.
std::optional<int64_t> settled_quotient(const Expr& rest, const Expr& b) {
  const int64_t k = evaluate(Fn::FloorDiv, rest.hint(), b.hint());
  if (prove_less_equal(b * k, rest) && prove_less(rest, b * k + b)) return k;
  return std::nullopt;
}

/// A dividend as high * unit + low, with 0 <= low < unit, and a divisor of `times` units.
struct Digits {
  Expr high;
  Expr low;
  Expr unit;
  Expr times;
};

std::optional<Digits> split_digits(const Expr& a, const Expr& b) {
  for (const auto& [variable, stride] : linear_form(a).parts) {
    const bool numeric = stride.constant() && b.constant();
    const Expr unit = numeric ? std::gcd(stride.offset(), b.offset()) : stride;
    if (unit == 1 || unit == b || !is_size(unit)) continue;
    const auto times = divide_exactly(b, unit);
    if (!times) continue;
    const auto [high, low] = separate(a, unit);
    if (const auto k = settled_quotient(low, unit)) {
      return Digits{high + *k, low - unit * *k, unit, *times};
    }
  }
  return std::nullopt;
}

Range quotient_range(Range a, Range b) {
  const auto divide = [](int64_t bound, int64_t by) {
    const bool unbounded = bound == kAnything.lo || bound == kAnything.hi;
    return unbounded ? bound : evaluate(Fn::FloorDiv, bound, std::max<int64_t>(by, 1));
  };
  b.lo = std::max<int64_t>(b.lo, 0);
  Range result{divide(a.lo, a.lo < 0 ? b.lo : b.hi), divide(a.hi, a.hi < 0 ? b.hi : b.lo)};
  if (b.lo == 0) result = {std::min<int64_t>(result.lo, 0), std::max<int64_t>(result.hi, 0)};
  return result;
}

Expr divide_rest(const Expr& rest, const Expr& b) {
  if (const auto k = settled_quotient(rest, b)) return *k;
  if (const auto digits = split_digits(rest, b)) return floor_div(digits->high, digits->times);
  if (const Atom* inner = rest.atom(); inner != nullptr && inner->is_call(Fn::Mod)) {
    if (const auto times = divide_exactly(inner->b, b); times && is_size(inner->b)) {
      return mod(floor_div(inner->a, b), *times);
    }
  }
  for (const Term& term : rest.terms()) {
    const Atom& inner = *term.factors.front();
    if (term.coefficient == 1 && term.factors.size() == 1 && inner.is_call(Fn::FloorDiv) &&
        is_size(inner.b) && (inner.has_index || !rest.has_index())) {
      return floor_div(inner.a + (rest - Expr::of(term)) * inner.b, inner.b * b);
    }
  }
  return Expr::call(Fn::FloorDiv, rest, b, quotient_range(rest.range(), b.range()));
}

Expr nonnegative(const Expr& a) {
  if (prove_less_equal(0, a)) return 1;
  if (prove_less(a, 0)) return 0;
  // A low digit cannot change the sign.
  for (const auto& [variable, stride] : linear_form(a).parts) {
    const Expr unit = stride.hint() < 0 ? -stride : stride;
    if (unit == 1 || !prove_less(0, unit)) continue;
    const auto [high, low] = separate(a, unit);
    if (const auto k = settled_quotient(low, unit)) return nonnegative(high + *k);
  }
  return Expr::call(Fn::NonNegative, a, 0, kTruth);
}

}  // namespace

Expr floor_div(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) return evaluate(Fn::FloorDiv, a.offset(), b.offset());
  if (b == 1) return a;
  if (a == 0 || b == 0) return 0;
  if (!is_size(b)) return Expr::call(Fn::FloorDiv, a, b, kAnything);
  const auto [quotient, rest] = separate(a, b);
  return quotient + (rest.constant() && b.constant() ? floor_div(rest, b) : divide_rest(rest, b));
}

Expr mod(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) return evaluate(Fn::Mod, a.offset(), b.offset());
  if (a == 0 || b == 0 || b == 1) return 0;
  if (!is_size(b)) return Expr::call(Fn::Mod, a, b, kAnything);
  const Expr rest = separate(a, b).rest;
  if (const auto k = settled_quotient(rest, b)) return rest - b * *k;
  if (const auto digits = split_digits(rest, b)) {
    return mod(digits->high, digits->times) * digits->unit + digits->low;
  }
  for (const auto& [variable, stride] : linear_form(rest).parts) {
    const Atom* inner = variable.atom();
    if (inner != nullptr && inner->is_call(Fn::Mod) && is_size(inner->b) &&
        divide_exactly(inner->b * stride, b)) {
      return mod(rest + (inner->a - variable) * stride, b);
    }
  }
  return Expr::call(Fn::Mod, rest, b, {0, std::max<int64_t>((b - 1).range().hi, 0)});
}

Expr min(const Expr& a, const Expr& b) {
  if (prove_less_equal(a, b)) return a;
  if (prove_less_equal(b, a)) return b;
  const Range range{std::min(a.range().lo, b.range().lo), std::min(a.range().hi, b.range().hi)};
  return Expr::call(Fn::Min, std::min(a, b), std::max(a, b), range);
}

Expr max(const Expr& a, const Expr& b) {
  if (prove_less_equal(a, b)) return b;
  if (prove_less_equal(b, a)) return a;
  const Range range{std::max(a.range().lo, b.range().lo), std::max(a.range().hi, b.range().hi)};
  return Expr::call(Fn::Max, std::min(a, b), std::max(a, b), range);
}

Expr less_equal(const Expr& a, const Expr& b) {
  if (prove_less_equal(a, b)) return 1;
  if (a.constant() && b.constant()) return 0;
  // The difference from a constant near the limits of int64_t could wrap; a minimum cannot.
  constexpr int64_t kLargest = int64_t{1} << 61;
  const auto extreme = [](const Expr& e) {
    return e.offset() > kLargest || e.offset() < -kLargest;
  };
  if (extreme(a) || extreme(b)) return Expr::call(Fn::IsZero, min(a, b) - a, 0, kTruth);
  return nonnegative(b - a);
}

Expr equal(const Expr& a, const Expr& b) {
  const Expr gap = a - b;
  if (gap.constant()) return gap == 0 ? 1 : 0;
  if (prove_less(gap, 0) || prove_less(0, gap)) return 0;
  return Expr::call(Fn::IsZero, gap.terms().front().coefficient < 0 ? -gap : gap, 0, kTruth);
}

Expr apply(Fn fn, const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) return evaluate(fn, a.offset(), b.offset());
  switch (fn) {
    case Fn::Add: return a + b;
    case Fn::Mul: return a * b;
    case Fn::FloorDiv: return floor_div(a, b);
    case Fn::Mod: return mod(a, b);
    case Fn::Min: return min(a, b);
    case Fn::Max: return max(a, b);
    case Fn::NonNegative: return nonnegative(a);
    case Fn::IsZero: return equal(a, 0);
    case Fn::RealLess:
    case Fn::RealEqual: return Expr::call(fn, a, b, kTruth);
    case Fn::Pow:
      if (constexpr int64_t kMostFactors = 8;
          b.constant() && b.offset() >= 0 && b.offset() <= kMostFactors) {
        return product(Exprs(b.offset(), a));
      }
      return Expr::call(fn, a, b, a.range().lo >= 1 ? Range{1, kAnything.hi} : kAnything);
    default: return Expr::call(fn, a, b, kAnything);
  }
}

Expr has_not_wrapped(const Expr& integer, const Expr& estimate) {
  // A result that has wrapped is off by 2^64 or more, and an estimate by far less than 2^62.
  const Expr negated = apply(Fn::RealMul, apply(Fn::ToReal, integer), real(-1.0));
  const Expr error = apply(Fn::RealAdd, estimate, negated);
  return apply(Fn::RealLess, apply(Fn::RealMul, error, error), real(0x1p124));
}

}  // namespace tilefuse::sym
