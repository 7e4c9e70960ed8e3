#include "schedule/one_pass.h"

#include <limits>

#include "schedule/scalar_ops.h"

namespace tilefuse::schedule {
namespace {

using graph::ScalarOp;
using tile::Value;
using tile::Values;

class Arithmetic {
 public:
  Arithmetic(tile::Builder& b, DType dtype) : b_(b), dtype_(dtype) {}

  Value operator()(ScalarOp op, const Values& operands) const {
    return emit_op(b_, op, dtype_, operands);
  }
  Value number(double value) const { return b_.real(tile::scalar_of(dtype_), value); }

 private:
  tile::Builder& b_;
  DType dtype_;
};

template <typename Kind>
bool is(const fusion::Statement& statement, ScalarOp op) {
  return statement.as<Kind>() != nullptr && statement.as<Kind>()->op == op;
}

}  // namespace

// Squares: a lane's count, mean and sum of squares about that mean, as in Welford's method.
// Exponentials: the row's maximum so far, and each lane's sum about that. The maximum starts out
// finite, so that a run of -inf adds zeros and not NaN.
Values EarlySum::initial(tile::Builder& b, const tile::Shape& shape) const {
  const Arithmetic f(b, dtype);
  const Value zero = b.broadcast(f.number(0), shape);
  if (kind == Kind::Squares) return {zero, zero, zero};
  const double lowest = dtype == DType::F64 ? std::numeric_limits<double>::lowest()
                                            : std::numeric_limits<float>::lowest();
  tile::Shape row = shape;
  if (row.size() == 1) return {f.number(lowest), zero};
  row.back() = 1;
  return {b.broadcast(f.number(lowest), row), zero};
}

Values EarlySum::advance(tile::Builder& b, const Values& state, Value x, Value inside,
                         Value peak) const {
  using enum ScalarOp;
  const Arithmetic f(b, dtype);
  if (kind == Kind::Exponentials) {
    if (inside) x = b.select(inside, x, f.number(-std::numeric_limits<double>::infinity()));
    // The GPU's own exponential is less exact only far below 0, where a term no longer counts.
    const Value top = f(Max, {state[0], peak});
    const Value gap = f(Sub, {x, top});
    const Value term = dtype == DType::F32 ? b.apply(tile::OpKind::Exp, {gap}) : f(Exp, {gap});
    return {top, f(Fma, {state[1], f(Exp, {f(Sub, {state[0], top})}), term})};
  }
  const Value count = f(Add, {state[0], f.number(1)});
  const Value distance = f(Sub, {x, state[1]});
  // The step toward the mean is itself small, so a division that is off by an ulp will do.
  const Value mean = f(Add, {state[1], b.apply(tile::OpKind::DivF, {distance, count})});
  Values next{count, mean, f(Fma, {distance, f(Sub, {x, mean}), state[2]})};
  for (size_t i = 0; inside && i < next.size(); ++i) next[i] = b.select(inside, next[i], state[i]);
  return next;
}

Value EarlySum::finish(tile::Builder& b, const Values& state, Value true_center) const {
  using enum ScalarOp;
  const Arithmetic f(b, dtype);
  if (kind == Kind::Exponentials) {
    return f(Mul, {state[1], f(Exp, {f(Sub, {state[0], true_center})})});
  }
  const Value distance = f(Sub, {state[1], true_center});
  const Value sum = f(Fma, {f(Mul, {state[0], distance}), distance, state[2]});
  return b.select(f(Eq, {state[0], f.number(0)}), f.number(0), sum);
}

std::optional<EarlySum> as_early_sum(const fusion::Nest& nest, int statement) {
  using fusion::Apply;
  using fusion::Reduce;
  const fusion::Statement& sum = nest.body[statement];
  // Over no terms at all, a lane's first maximum would be taken for a term's.
  if (!is<Reduce>(sum, ScalarOp::Add) || !is_float(sum.dtype) || nest.extent(true).range().lo < 1) {
    return std::nullopt;
  }
  const fusion::Statement& term = nest.body[sum.operands[0]];
  const bool squares = is<Apply>(term, ScalarOp::Mul) && term.operands[0] == term.operands[1];
  if (!squares && !is<Apply>(term, ScalarOp::Exp)) return std::nullopt;
  const fusion::Statement& difference = nest.body[term.operands[0]];
  if (!is<Apply>(difference, ScalarOp::Sub)) return std::nullopt;

  const int terms = difference.operands[0];
  const int center = difference.operands[1];
  // About any center but the terms' own mean or maximum, the two forms would overflow differently.
  int folded = center;
  if (squares) {
    const fusion::Statement& mean = nest.body[center];
    if (!is<Apply>(mean, ScalarOp::Div)) return std::nullopt;
    folded = mean.operands[0];
  }
  if (!is<Reduce>(nest.body[folded], squares ? ScalarOp::Add : ScalarOp::Max) ||
      nest.body[folded].operands[0] != terms) {
    return std::nullopt;
  }
  using Kind = EarlySum::Kind;
  return EarlySum{squares ? Kind::Squares : Kind::Exponentials, terms, center, sum.dtype};
}

}  // namespace tilefuse::schedule
