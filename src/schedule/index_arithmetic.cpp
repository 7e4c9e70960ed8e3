// The part of Emitter that writes symbolic expressions as tile ops. Whatever holds no index is
// computed by the runtime and passed in.

#include <algorithm>

#include "schedule/emitter.h"
#include "symbolic/analysis.h"

namespace tilefuse::schedule {

using sym::Atom;
using sym::Expr;
using sym::Fn;
using tile::IntPredicate;
using tile::OpKind;
using tile::Scalar;
using tile::Value;

namespace {

bool is_test(const Atom& atom) { return atom.is_call(Fn::NonNegative) || atom.is_call(Fn::IsZero); }

// `expr` with a test taken to be true, or false.
Expr assume(const Expr& expr, const Atom& test, bool holds) {
  Expr result = expr.offset();
  for (sym::Term term : expr.terms()) {
    const auto removed = std::erase_if(
        term.factors, [&](const sym::AtomPtr& factor) { return compare(*factor, test) == 0; });
    if (removed == 0 || holds) result += Expr::of(term);
  }
  return result;
}

}  // namespace

Value Emitter::resize(Value value, Scalar to) {
  const int growth = bit_width(to) - bit_width(b().type(value).scalar);
  return growth == 0 ? value : b().convert(growth > 0 ? OpKind::ExtSI : OpKind::TruncI, value, to);
}

Value Emitter::integer(const Expr& expr, bool as_data) {
  const Scalar type = as_data ? Scalar::I64 : index_type_;
  if (const auto constant = expr.constant()) {
    return b().integer(type, type == Scalar::I32 ? static_cast<int32_t>(*constant) : *constant);
  }
  if (!expr.has_index()) {
    return parameter({as_data ? Argument::Kind::Integer : Argument::Kind::Size, 0, expr}, {type});
  }
  auto& known = as_data ? scope_.data : scope_.sizes;
  if (const auto found = known.find(expr); found != known.end()) return found->second;

  Value result;
  const auto accumulate = [&](OpKind kind, Value& total, Value next) {
    total = total ? b().apply(kind, {total, next}) : next;
  };
  const sym::LinearForm form = sym::linear_form(expr);
  if (form.base != 0) result = integer(form.base, as_data);
  for (const auto& [variable, stride] : form.parts) {
    Value term;
    if (variable == expr) {
      for (const sym::AtomPtr& factor : variable.terms().front().factors) {
        accumulate(OpKind::MulI, term, integer(*factor, as_data));
      }
    } else {
      term = integer(variable, as_data);
    }
    if (stride != 1) accumulate(OpKind::MulI, term, integer(stride, as_data));
    accumulate(OpKind::AddI, result, term);
  }
  known.emplace(expr, result);
  return result;
}

Value Emitter::integer(const Atom& atom, bool as_data) {
  const Scalar type = as_data ? Scalar::I64 : index_type_;
  if (atom.kind == Atom::Kind::Index) return resize(scope_.indices.at(atom.id), type);
  if (is_test(atom)) return b().convert(OpKind::ExtUI, test(atom, false, as_data), type);

  const Value x = integer(atom.a, as_data);
  const Value y = integer(atom.b, as_data);
  if (atom.fn == Fn::Min) return b().apply(OpKind::MinSI, {x, y});
  if (atom.fn == Fn::Max) return b().apply(OpKind::MaxSI, {x, y});
  TF_CHECK(atom.fn == Fn::FloorDiv || atom.fn == Fn::Mod, name_of(atom.fn), " of an index");
  const bool divides = atom.fn == Fn::FloorDiv;
  const Value truncated = b().apply(divides ? OpKind::DivSI : OpKind::RemSI, {x, y});
  if (sym::prove_less_equal(0, atom.a) && sym::prove_less_equal(0, atom.b)) return truncated;

  const Value zero = b().integer(type, 0);
  const Value rest = divides ? b().apply(OpKind::RemSI, {x, y}) : truncated;
  const Value inexact = b().compare(IntPredicate::Ne, rest, zero);
  const Value unlike = b().compare(IntPredicate::Slt, b().apply(OpKind::XorI, {rest, y}), zero);
  const Value floored = b().apply(OpKind::AddI, {truncated, divides ? b().integer(type, -1) : y});
  return b().select(both(inexact, unlike), floored, truncated);
}

// Written as "indices, against a bound": the form in which both targets recognize a mask.
Value Emitter::test(const Atom& atom, bool negated, bool as_data) {
  const sym::LinearForm form = sym::linear_form(atom.a);
  const bool falling = !form.parts.empty() && form.parts.front().stride.hint() < 0;
  const Expr moving = falling ? form.base - atom.a : atom.a - form.base;
  Expr bound = falling ? form.base : -form.base;
  IntPredicate predicate = negated ? IntPredicate::Ne : IntPredicate::Eq;
  if (atom.fn == Fn::NonNegative) {
    predicate = falling != negated ? IntPredicate::Slt : IntPredicate::Sge;
    if (falling) bound += 1;
  }
  const Value left = integer(moving, as_data);
  return b().compare(predicate, left, integer(bound, as_data));
}

// A condition is a polynomial in tests. It is taken apart one test at a time.
Value Emitter::truth(const Expr& condition) {
  if (condition == 1) return {};
  if (condition == 0) return b().integer(Scalar::I1, 0);
  if (const auto found = scope_.truths.find(condition); found != scope_.truths.end()) {
    return found->second;
  }
  Value result;
  const Atom& first = *condition.terms().front().factors.front();
  if (is_test(first)) {
    const Expr if_true = assume(condition, first, true);
    const Expr if_false = assume(condition, first, false);
    const auto side = [&](const Expr& rest, bool negated) {
      const Value own = test(first, negated, /*as_data=*/false);
      return both(own, truth(rest));
    };
    if (if_false == 0) {
      result = side(if_true, false);
    } else if (if_true == 0) {
      result = side(if_false, true);
    } else {
      result = b().apply(OpKind::OrI, {side(if_true, false), side(if_false, true)});
    }
  } else {
    const Value number = index(condition);
    result = b().compare(IntPredicate::Ne, number, index(0));
  }
  scope_.truths.emplace(condition, result);
  return result;
}

}  // namespace tilefuse::schedule
