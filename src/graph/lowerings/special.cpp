// Pointwise functions that are put together from others.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

constexpr double kPi = std::numbers::pi;

Lowering unary(const std::function<Val(const Call&, const Val&)>& fn) {
  return [fn](const Call& c) -> Results { return fn(c, c[0].math(c.dtype())); };
}

Lowering binary(const std::function<Val(const Val&, const Val&)>& fn) {
  return [fn](const Call& c) -> Results { return fn(c[0].math(c.dtype()), c[1].math(c.dtype())); };
}

double largest(DType dtype) {
  switch (dtype) {
    case DType::F16: return 0x1.ffcp15;
    case DType::BF16: return 0x1.fep127;
    case DType::F32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

Val nan_to_num(const Call& c, const Val& x) {
  if (!is_float(x.dtype())) return x;
  const double most = largest(c.dtype());
  const Val capped = where(eq(x, HUGE_VAL), c["posinf"].real_or(most),
                           where(eq(x, -HUGE_VAL), c["neginf"].real_or(-most), x));
  return where(is_nan(x), c["nan"].real_or(0), capped);
}

Val round_to_decimals(const Call& c, const Val& x) {
  const int64_t decimals = c["decimals"].integer();
  decline_if(!is_float(x.dtype()), "its operand is not of floats");
  decline_if(c.dtype() != x.dtype() && !c.device().is_cpu(), "eager rounds each step");
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return decimals < 0 ? apply(ScalarOp::Round, {x / scale}) * scale
                      : apply(ScalarOp::Round, {x * scale}) / scale;
}

Val logit(const Call& c, Val x) {
  if (const double eps = c["eps"].real_or(-1); eps >= 0) {
    const Val least = c.b.scalar({sym::real(eps), Scalar::Type::Real}, x.dtype());
    x = where(x < least, least, where(x > 1 - least, 1 - least, x));
  }
  return log(x / (1 - x));
}

Results logit_backward(const Call& c) {
  const Val x = c["self"].math(c.dtype());
  const double eps = c["eps"].real_or(-1);
  const Val least = c.b.scalar({sym::real(std::max(eps, 0.0)), Scalar::Type::Real}, x.dtype());
  return where((x < least) | (x > 1 - least), eps < 0 ? NAN : 0.0,
               c[0].math(c.dtype()) / (x * (1 - x)));
}

// x times a logarithm, which is 0 where x is, unless `y` is NaN.
Val times_log(const Val& x, const Val& y, const Val& logarithm) {
  return where(eq(x, 0) & !is_nan(y), 0, x * logarithm);
}

// The logarithm of a sum of two powers of a base, whose natural logarithm is `scale`.
Val log_of_sum(const Val& a, const Val& b, double scale) {
  const Val gap = where(eq(a, b), 0, a - b);  // Equal infinities have none.
  return maximum(a, b) + log1p(exp(abs(gap) * -scale)) * (1 / scale);
}

// The asymptotic series, ten places up from x or, for a negative x, from 1 - x.
Val digamma(const Call& /*c*/, const Val& narrow) {
  const Val x = cast(narrow, DType::F64);
  const Val start = where(x < 0, 1 - x, x);
  constexpr int kSteps = 10;
  const Val z = start + kSteps;
  const Val w = 1 / (z * z);
  Val series = w * (1.0 / 12);
  for (const double coefficient :
       {-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12}) {
    series = w * (series + coefficient);
  }
  Val result = log(z) - 0.5 / z - series - 1 / start;
  for (int k = 1; k < kSteps; ++k) result = result - 1 / (start + k);
  const Val fraction = x - apply(ScalarOp::Trunc, {x});
  const Val reflected =
      where(eq(fraction, 0), NAN, result - kPi / apply(ScalarOp::Tan, {kPi * fraction}));
  return where(x < 0, reflected, result);
}

// Below -1 the probability underflows long before its logarithm does.
Val log_normal_cdf(const Call& /*c*/, const Val& x) {
  const Val t = x * (std::numbers::sqrt2 / 2);
  return where(x < -1, log(apply(ScalarOp::Erfcx, {-t}) / 2) - t * t,
               log1p(apply(ScalarOp::Erfc, {t}) / -2));
}

Results outer_product(const Call& c) {
  const DType dtype = c.dtype();
  const Val product = c["alpha"].math(dtype) * unsqueeze(c[1].math(dtype), 1) * c[2].math(dtype);
  // With beta 0 the addend is ignored, NaN and all.
  return c["beta"].is(0) ? product : c["beta"].math(dtype) * c[0].math(dtype) + product;
}

}  // namespace

void add_special(Registry& r) {
  using C = const Call&;
  using X = const Val&;
  r.add("aten.nan_to_num", unary(nan_to_num));
  r.add("aten.round.decimals", unary(round_to_decimals));
  r.add("aten.logit", unary(logit));
  r.add("aten.logit_backward", logit_backward);
  r.add("aten.digamma", unary(digamma));
  r.add("aten.special_log_ndtr", unary(log_normal_cdf));
  r.add("aten.sinc", unary([](C, X x) { return where(eq(x, 0), 1, sin(kPi * x) / (kPi * x)); }));
  r.add("aten.special_entr",
        unary([](C, X x) { return where(x < 0, -HUGE_VAL, times_log(-x, x, log(x))); }));
  r.add("aten.xlogy", binary([](X x, X y) { return times_log(x, y, log(y)); }));
  r.add("aten.special_xlog1py", binary([](X x, X y) { return times_log(x, y, log1p(y)); }));
  r.add("aten.logaddexp", binary([](X a, X b) { return log_of_sum(a, b, 1); }));
  r.add("aten.logaddexp2", binary([](X a, X b) { return log_of_sum(a, b, std::numbers::ln2); }));
  r.add("aten.heaviside",
        binary([](X x, X at_zero) { return where(eq(x, 0), at_zero, cast(x > 0, x.dtype())); }));
  r.add("aten.addr", outer_product);
}

}  // namespace tilefuse::graph
