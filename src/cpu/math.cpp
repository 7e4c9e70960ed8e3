// The functions of math.h that are made of exponentials and logarithms, and the algebraic ones.

#include "cpu/math.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "cpu/math_parts.h"

namespace tilefuse::cpu::math {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A number split as `n * log(base) + rest`. `rounded` has `n + bias` in its low bits.
struct Reduced {
  Val rounded;
  Val rest;
};

/// The high part has few enough bits to be multiplied by an exponent exactly.
std::pair<double, double> ln2_in_parts(Val like) {
  if (is_single(like)) return {0x1.62e4p-1, std::numbers::ln2 - 0x1.62e4p-1};
  return {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
}

Reduced reduce_by_ln2(Val x, int bias) {
  const auto [high, low] = ln2_in_parts(x);
  const double rounder = format_of(x).rounder() + bias;
  const Val rounded = mul_add(x, std::numbers::log2e, rounder);
  const Val n = rounded - rounder;
  return {rounded, mul_add(n, -low, mul_add(n, -high, x))};
}

Reduced reduce_by_one(Val x, int bias) {
  const double rounder = format_of(x).rounder() + bias;
  const Val rounded = x + rounder;
  return {rounded, x - (rounded - rounder)};
}

/// (expm1(r) - r) / r^2 for |r| <= ln(2) / 2, for the relative error of expm1.
Val expm1_curvature(Val r) {
  return polynomial(
      r, {0.49999997, 0.166665465, 0.0416674353, 0.00836627185, 0.00138706958},
      {0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326136, 0.0013888888888883748,
       0.00019841269874820627, 2.4801587325547743e-05, 2.7557255400206422e-06, 2.75572736431103e-07,
       2.5105217004720745e-08, 2.0914686968086876e-09});
}

/// (2^r - 1) / r for |r| <= 1/2, for the relative error.
Val exp2m1_slope(Val r) {
  return polynomial(
      r, {0.693147182, 0.240226492, 0.0555036739, 0.00961830746, 0.00133873895, 0.000153836547},
      {0.6931471805599453, 0.24022650695910097, 0.0555041086648216, 0.009618129107606888,
       0.0013333558146416936, 0.0001540353044173605, 1.525273382983612e-05, 1.321544258792169e-06,
       1.0178062445845774e-07, 7.072585949269223e-09, 4.4549605981865186e-10});
}

/// 2^n, from the format's bias.
Val power_of_two(Val rounded) {
  return from_bits(bits_of(rounded) << format_of(rounded).mantissa_bits);
}

/// `value * 2^n`, from twice the format's bias. Two factors reach the denormals and infinity with
/// one rounding, and at the least n both are zero, so no processor takes a slow path for exp(-inf).
Val scale_widely(Val value, Val rounded) {
  const Format format = format_of(value);
  const Val both = bits_of(rounded) << format.mantissa_bits;
  const Val first = shift_right_unsigned(both, 1) & format.exponent_mask();
  return value * from_bits(first) * from_bits(both - first);
}

/// The least whole number whose exponential is infinite.
double overflow_of(Val x) { return is_single(x) ? 89 : 710; }
double largest_moderate(Val x) { return overflow_of(x) - 2; }

/// For |x| <= largest_moderate(x).
Val moderate_expm1(Val x) {
  const auto [rounded, r] = reduce_by_ln2(x, format_of(x).bias);
  const Val scale = power_of_two(rounded);
  return mul_add(mul_add(r * r, expm1_curvature(r), r), scale, scale - 1);
}

/// A positive normal number as `2^exponent * (1 + fraction)`, with the second factor near 1.
struct Logarithm {
  Val exponent;
  Val fraction;
};

Logarithm split_normal(Val x, Val exponent_offset) {
  const int64_t sqrt_half = is_single(x) ? 0x3f3504f3 : 0x3fe6a09e667f3bcd;
  const int width = format_of(x).mantissa_bits;
  const Val moved = bits_of(x) - sqrt_half;
  // Before AVX-512, only 32-bit integers are converted a vector at a time.
  return {convert(convert(moved >> width, kI32), x.type().element()) + exponent_offset,
          from_bits((moved & ((int64_t{1} << width) - 1)) + sqrt_half) - 1};
}

Logarithm split_positive(Val x) {
  const auto [width, bias] = format_of(x);
  const Val denormal = x < std::ldexp(1.0, 1 - bias);
  return split_normal(select(denormal, x * std::ldexp(1.0, width), x),
                      select(denormal, constant(x, -width), 0));
}

/// log1p(f) for sqrt(1/2) <= 1 + f <= sqrt(2), for the relative error.
Val log1p_near_zero(Val f) {
  if (is_single(f)) {
    const Val curvature = polynomial(f, {-0.499999911, 0.333339483, -0.250017852, 0.199621573,
                                         -0.165700302, 0.149167627, -0.143098682, 0.0874053761});
    return mul_add(f * f, curvature, f);
  }
  // It is 2 atanh(s), whose first term is f - s f. This is the rest over s^3, in s^2.
  const Val s = f / (f + 2);
  const Val rest = polynomial(
      s * s, {0.666666666666667, 0.39999999999899444, 0.2857142862600327, 0.22222211130259878,
              0.18182889455674947, 0.15331710618210773, 0.14616585424888623});
  return mul_add(s, mul_add(s * s, rest, -f), f);
}

/// `n * log(2) + x`. The float nearest to log(2) happens to be near enough, but the double is not.
Val plus_ln2_times(Val n, Val x) {
  if (is_single(x)) return mul_add(n, std::numbers::ln2, x);
  const auto [high, low] = ln2_in_parts(x);
  return mul_add(n, high, mul_add(n, low, x));
}

/// `result`, unless the logarithm of `x` is infinite or a NaN.
Val with_log_limits(Val result, Val x) {
  const Val special =
      select(equal(x, 0), constant(x, -kInfinity), select(x < 0, constant(x, kNan), x));
  return select((x > 0) & (x < kInfinity), result, special);
}

/// Its square is finite in either format.
constexpr double kLargestSquared = 0x1p60;

}  // namespace

Val exp(Val x) {
  const Val bounded = min(max(x, is_single(x) ? -176 : -1418), overflow_of(x));
  const auto [rounded, r] = reduce_by_ln2(bounded, 2 * format_of(x).bias);
  return scale_widely(mul_add(mul_add(expm1_curvature(r), r, 1), r, 1), rounded);
}

Val exp2(Val x) {
  const int bias = format_of(x).bias;
  const auto [rounded, r] = reduce_by_one(min(max(x, -2 * bias), bias + 2), 2 * bias);
  return scale_widely(mul_add(exp2m1_slope(r), r, 1), rounded);
}

Val expm1(Val x) {
  // Half the power of two is finite for every finite result.
  const auto [rounded, r] = reduce_by_ln2(min(max(x, -40), overflow_of(x)), format_of(x).bias - 1);
  const Val half = power_of_two(rounded);
  const Val result = mul_add(mul_add(r * r, expm1_curvature(r), r), half, half - 0.5) * 2;
  return select(abs(x) < (is_single(x) ? 0x1p-30 : 0x1p-60), x, result);
}

Val log(Val x) {
  const auto [exponent, f] = split_positive(x);
  return with_log_limits(plus_ln2_times(exponent, log1p_near_zero(f)), x);
}

Val log2(Val x) {
  const auto [exponent, f] = split_positive(x);
  return with_log_limits(mul_add(log1p_near_zero(f), std::numbers::log2e, exponent), x);
}

Val log10(Val x) {
  if (!is_single(x)) return call_per_lane("log10", {x});
  const auto [exponent, f] = split_positive(x);
  // In doubles, so that powers of ten give whole numbers.
  const Val natural =
      mul_add(convert(exponent, kF64), std::numbers::ln2, convert(log1p_near_zero(f), kF64));
  return with_log_limits(convert(natural * std::numbers::log10e, kF32), x);
}

Val log1p(Val x) {
  const Val sum = x + 1;
  const auto [exponent, f] = split_normal(sum, constant(x, -0.0));
  // What rounding took from the sum, to first order.
  const Val lost = (x - (sum - 1)) / sum;
  const Val result = plus_ln2_times(exponent, log1p_near_zero(f) + lost);
  return select(equal(x, 0), x, with_log_limits(result, sum));
}

/// 2^(y * log2(x)). The product is taken in doubles, because its whole part uses up a float's bits.
Val pow(Val x, Val y) {
  if (!is_single(x)) return call_per_lane("pow", {x, y});
  const auto [exponent, fraction] = split_positive(x);
  const Val f = convert(fraction, kF64);
  const Val s = f / (f + 2);
  // log(1 + f) is 2 atanh(s), and this is its series.
  const Val series = polynomial(s * s, {1, 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13});
  const Val log2_x = mul_add(series, s * (2 * std::numbers::log2e), convert(exponent, kF64));
  const Val power = min(max(log2_x * convert(y, kF64), -254), 129);
  const Val whole = (power + 0x1.8p52) - 0x1.8p52;
  const Val r = convert(power - whole, kF32);
  const Val usual = scale_widely(mul_add(exp2m1_slope(r), r, 1),
                                 convert(whole, kF32) + (format_of(x).rounder() + 254));

  return unless_special(usual, ~((x > 0) & (x < kInfinity) & (abs(y) < kInfinity)), "pow", {x, y});
}

Val sinh(Val x) {
  const Val grown = moderate_expm1(min(abs(x), largest_moderate(x)));
  const Val usual = with_sign_of((grown + grown / (grown + 1)) * 0.5, x);
  return unless_special(usual, abs(x) > largest_moderate(x), "sinh", {x});
}

Val cosh(Val x) {
  const Val grown = exp(abs(x));
  const Val usual = mul_add(grown, 0.5, constant(x, 0.5) / grown);
  return unless_special(usual, abs(x) > largest_moderate(x), "cosh", {x});
}

Val tanh(Val x) {
  const Val grown = moderate_expm1(min(abs(x), is_single(x) ? 10 : 20) * 2);
  return with_sign_of(grown / (grown + 2), x);
}

Val asinh(Val x) {
  const Val a = abs(x);
  const Val usual = log1p(a + a * a / (square_root(mul_add(a, a, 1)) + 1));
  return unless_special(with_sign_of(usual, x), a > kLargestSquared, "__nv_asinh", {x});
}

Val acosh(Val x) {
  const Val d = x - 1;
  const Val usual = log1p(d + square_root(mul_add(d, d, d + d)));
  return unless_special(usual, (x < 1) | (x > kLargestSquared), "__nv_acosh", {x});
}

Val atanh(Val x) {
  const Val a = abs(x);
  return with_sign_of(log1p((a + a) / (constant(x, 1) - a)) * 0.5, x);
}

/// erf(x) is 1 - 2^y, where y / x is nearly a line. Computing 2^y - 1 as such is accurate near 0
/// as well, so one formula serves everywhere.
Val erf(Val x) {
  if (!is_single(x)) return call_per_lane("erf", {x});
  const Val a = min(abs(x), 5);
  // log2(erfc(a)) / a for 0 <= a <= 3.95, for the relative error of erf. It keeps falling beyond.
  const Val slope =
      polynomial(a, {-1.62790704, -0.918444693, -0.148321569, 0.0278522093, -0.000265111215,
                     -0.00182816724, 0.000557353895, -5.9753871e-05});
  const double rounder = format_of(x).rounder() + format_of(x).bias;
  const Val rounded = mul_add(a, slope, rounder);
  const Val r = mul_add(a, slope, constant(x, rounder) - rounded);
  const Val scale = power_of_two(rounded);
  return with_sign_of(mul_add(exp2m1_slope(r), r * scale, scale - 1), x);
}

/// In doubles, which hold the square exactly. The exponential would magnify its rounding error.
Val erfc(Val x) {
  if (!is_single(x)) return call_per_lane("__nv_erfc", {x});
  const Val a = convert(min(abs(x), 10.5), kF64);
  // (1 + 2a) exp(a^2) erfc(a) in (a - 3) / (a + 3), for 0 <= a <= 10.5.
  const Val scaled = polynomial(
      (a - 3) / (a + 3),
      {1.2530080581370375, -0.13562114905995368, -0.047562318168041816, 0.12964671485294685,
       -0.11927191933722657, 0.06829302905525306, -0.02379466453419944, 0.002576856516801767,
       0.0020017712255442632, -0.0007881207530374105, -0.00027359599926303436});
  const Val tail = scaled * exp(-a * a) / mul_add(a, 2, 1);
  return convert(select(x < 0, constant(a, 2) - tail, tail), kF32);
}

/// erfinv(x) / x is nearly a line in w = -log(1 - x^2) at first, and then in its root.
Val erfinv(Val x) {
  if (!is_single(x)) return call_per_lane("__nv_erfinv", {x});
  const Val w = -log((constant(x, 1) - x) * (x + 1));
  const Val middle =
      polynomial(w - 2, {1.37721521, 0.249768163, -0.00196813988, -0.00169246503, 0.000215925717,
                         7.87219341e-06, -4.86393152e-06, 2.15595569e-07, 6.58160875e-08});
  // No float under 1 has a w beyond 16.
  const Val tail =
      polynomial(square_root(w) - 3,
                 {2.8329768, 1.00167522, 0.00944563122, -0.00764084065, 0.00568298642,
                  -0.00358238347, 0.00149828165, -8.37806382e-05, -0.000322265984, 0.000134189586});
  return select(w < 4, middle, tail) * x;
}

Val rsqrt(Val x) { return constant(x, 1) / square_root(x); }

/// Exact, since doubles hold the whole part of a moderate quotient and its product with `y`.
Val fmod(Val x, Val y) {
  if (!is_single(x)) return call_per_lane("fmod", {x, y});
  const Val a = convert(abs(x), kF64);
  const Val b = convert(abs(y), kF64);
  const Val whole = x.code().intrinsic(Intrinsic::Trunc, {a / b});
  const Val usual = with_sign_of(convert(a - whole * b, kF32), x);
  return unless_special(usual, ~((whole < 0x1p24) & (b < kInfinity)), "fmod", {x, y});
}

}  // namespace tilefuse::cpu::math
