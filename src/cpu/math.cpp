#include "cpu/math.h"

#include <initializer_list>
#include <limits>
#include <numbers>

#include "cpu/memory.h"

namespace tilefuse::cpu {

Val call_libm(const std::string& name, const Vals& operands) {
  const Ty type = operands[0].type().element();
  return map_lanes(operands, type, [&](const Vals& args) {
    return args[0].code().call(type == kF32 ? name + 'f' : name, type, args);
  });
}

// Each polynomial is a minimax fit, on the range and for the error that its comment gives, with
// the coefficients rounded to floats one at a time from the lowest.
namespace math {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int kMantissaBits = 23;
constexpr int kExponentMask = 0x7f800000;
constexpr int kSignMask = std::numeric_limits<int32_t>::min();

/// Adding this rounds a small float to an integer, which then sits in the low bits of the sum.
constexpr double kRounder = 0x1.8p23;

/// The high part has few enough bits to be multiplied by an exponent exactly.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

bool is_single(Val x) { return x.type().bits == 32; }
Val bits_of(Val x) { return bitcast(x, kI32); }
Val from_bits(Val bits) { return bitcast(bits, kF32); }
Val constant(Val like, double value) { return like.code().real(like.type().element(), value); }

Val with_sign_of(Val magnitude, Val x) {
  return x.code().intrinsic(Intrinsic::CopySign, {magnitude, x});
}

/// The constant term comes first.
Val polynomial(Val x, std::initializer_list<double> coefficients) {
  Val sum = constant(x, *std::rbegin(coefficients));
  for (auto c = std::rbegin(coefficients) + 1; c != std::rend(coefficients); ++c) {
    sum = mul_add(sum, x, *c);
  }
  return sum;
}

/// A number split as `n * log(base) + rest`. `rounded` has `n + bias` in its low bits.
struct Reduced {
  Val rounded;
  Val rest;
};

Reduced reduce_by_ln2(Val x, int bias) {
  const Val rounded = mul_add(x, std::numbers::log2e, kRounder + bias);
  const Val n = rounded - (kRounder + bias);
  return {rounded, mul_add(n, -kLn2Low, mul_add(n, -kLn2High, x))};
}

Reduced reduce_by_one(Val x, int bias) {
  const Val rounded = x + (kRounder + bias);
  return {rounded, x - (rounded - (kRounder + bias))};
}

/// (expm1(r) - r) / r^2 for |r| <= ln(2) / 2, for the relative error of expm1.
Val expm1_curvature(Val r) {
  return polynomial(r, {0.49999997, 0.166665465, 0.0416674353, 0.00836627185, 0.00138706958});
}

/// (2^r - 1) / r for |r| <= 1/2, for the relative error.
Val exp2m1_slope(Val r) {
  return polynomial(
      r, {0.693147182, 0.240226492, 0.0555036739, 0.00961830746, 0.00133873895, 0.000153836547});
}

/// 2^n, from a bias of 127.
Val power_of_two(Val rounded) { return from_bits(bits_of(rounded) << kMantissaBits); }

/// `value * 2^n`, from a bias of 254. Two factors reach the denormals and infinity with one
/// rounding, and at n = -254 both are zero, so no processor takes a slow path for exp(-inf).
Val scale_widely(Val value, Val rounded) {
  const Val both = bits_of(rounded) << kMantissaBits;
  const Val first = shift_right_unsigned(both, 1) & kExponentMask;
  return value * from_bits(first) * from_bits(both - first);
}

constexpr double kLargestModerate = 87;

/// For |x| <= kLargestModerate.
Val moderate_expm1(Val x) {
  const auto [rounded, r] = reduce_by_ln2(x, 127);
  const Val scale = power_of_two(rounded);
  return mul_add(mul_add(r * r, expm1_curvature(r), r), scale, scale - 1);
}

/// A positive normal number as `2^exponent * (1 + fraction)`, with the second factor near 1.
struct Logarithm {
  Val exponent;
  Val fraction;
};

Logarithm split_normal(Val x, Val exponent_offset) {
  constexpr int kSqrtHalf = 0x3f3504f3;
  const Val moved = bits_of(x) - kSqrtHalf;
  return {convert(moved >> kMantissaBits, kF32) + exponent_offset,
          from_bits((moved & ((1 << kMantissaBits) - 1)) + kSqrtHalf) - 1};
}

Logarithm split_positive(Val x) {
  const Val denormal = x < 0x1p-126;
  return split_normal(select(denormal, x * 0x1p23, x), select(denormal, constant(x, -23), 0));
}

/// log1p(f) for sqrt(1/2) <= 1 + f <= sqrt(2), for the relative error.
Val log1p_near_zero(Val f) {
  const Val curvature = polynomial(f, {-0.499999911, 0.333339483, -0.250017852, 0.199621573,
                                       -0.165700302, 0.149167627, -0.143098682, 0.0874053761});
  return mul_add(f * f, curvature, f);
}

/// `result`, unless the logarithm of `x` is infinite or a NaN.
Val with_log_limits(Val result, Val x) {
  const Val special =
      select(equal(x, 0), constant(x, -kInfinity), select(x < 0, constant(x, kNan), x));
  return select((x > 0) & (x < kInfinity), result, special);
}

/// `usual`, but the C library's result in the lanes that are `special`.
Val unless_special(Val usual, Val special, const char* name, const Vals& operands) {
  Code& code = usual.code();
  return code.choose(
      code.any(special), [&] { return select(special, call_libm(name, operands), usual); },
      [&] { return usual; }, Odds::Unlikely);
}

/// `angle - x`, where the angle is too fine for one float.
Val taken_from(double angle, Val x) {
  const double high = static_cast<float>(angle);
  return (constant(x, angle - high) - x) + high;
}

/// The angle from 0 to pi / 2 whose tangent is `rise / run`. Neither is negative.
Val acute_angle(Val rise, Val run) {
  const Val is_steep = rise > run;
  const Val t = select(is_steep, run, rise) / select(is_steep, rise, run);
  // (atan(t) - t) / t^3 in t^2 for t <= 1, for the relative error of atan.
  const Val square = t * t;
  const Val cubic = polynomial(square, {-0.333331525, 0.199937686, -0.142110243, 0.106658928,
                                        -0.0755199343, 0.0432094261, -0.0163665209, 0.00292035984});
  const Val angle = mul_add(cubic * square, t, t);
  return select(is_steep, taken_from(std::numbers::pi / 2, angle), angle);
}

/// Up to 1/2 this is asin(a). Beyond, it is half of acos(a), which is asin(sqrt((1 - a) / 2)).
Val small_arc(Val a) {
  const Val square = select(a > 0.5, (constant(a, 1) - a) * 0.5, a * a);
  const Val s = select(a > 0.5, a.code().intrinsic(Intrinsic::Sqrt, {square}), a);
  // (asin(s) - s) / s^3 in s^2 for s <= 1/2, for the relative error of asin.
  const Val cubic =
      polynomial(square, {0.166667521, 0.0749530941, 0.0454691499, 0.0241847783, 0.0421583056});
  return mul_add(cubic * square, s, s);
}

/// sin(x + quarter_turns * pi / 2).
Val sine(Val x, int quarter_turns, const char* name) {
  Code& code = x.code();
  const bool has_fma = !code.target().is_x86() || code.target().has("fma");
  if (!is_single(x) || !has_fma) return call_libm(name, {x});

  const Val magnitude = abs(x);
  const double phase = 0.5 * quarter_turns;
  Val rounded = mul_add(magnitude, std::numbers::inv_pi, kRounder);
  if (quarter_turns != 0) rounded = mul_add(magnitude, std::numbers::inv_pi, phase) + kRounder;
  const Val n = rounded - kRounder - phase;
  Val r = magnitude;
  // Three floats that sum to pi within 2^-71.
  for (const double part : {0x1.921fb6p+1, -0x1.777a5cp-24, -0x1.ee59dap-49}) {
    r = code.intrinsic(Intrinsic::Fma, {n, constant(x, -part), r});
  }
  // (sin(r) - r) / r^3 in r^2 for |r| <= 1.59, for the relative error of sin.
  const Val square = r * r;
  const Val cubic =
      polynomial(square, {-0.166666582, 0.00833303016, -0.000198068417, 2.59946614e-06});
  Val sign = bits_of(rounded) << 31;
  if (quarter_turns == 0) sign = sign ^ (bits_of(x) & kSignMask);
  const Val near = from_bits(bits_of(mul_add(cubic * square, r, r)) ^ sign);

  return unless_special(near, magnitude > 0x1p17, name, {x});
}

}  // namespace

Val exp(Val x) {
  if (!is_single(x)) return call_libm("exp", {x});
  const auto [rounded, r] = reduce_by_ln2(min(max(x, -176), 89), 254);
  return scale_widely(mul_add(mul_add(expm1_curvature(r), r, 1), r, 1), rounded);
}

Val exp2(Val x) {
  if (!is_single(x)) return call_libm("exp2", {x});
  const auto [rounded, r] = reduce_by_one(min(max(x, -254), 129), 254);
  return scale_widely(mul_add(exp2m1_slope(r), r, 1), rounded);
}

Val expm1(Val x) {
  if (!is_single(x)) return call_libm("expm1", {x});
  // Half the power of two is finite for every finite result.
  const auto [rounded, r] = reduce_by_ln2(min(max(x, -20), 89), 126);
  const Val half = power_of_two(rounded);
  const Val result = mul_add(mul_add(r * r, expm1_curvature(r), r), half, half - 0.5) * 2;
  return select(abs(x) < 0x1p-30, x, result);
}

Val log(Val x) {
  if (!is_single(x)) return call_libm("log", {x});
  const auto [exponent, f] = split_positive(x);
  return with_log_limits(mul_add(exponent, std::numbers::ln2, log1p_near_zero(f)), x);
}

Val log2(Val x) {
  if (!is_single(x)) return call_libm("log2", {x});
  const auto [exponent, f] = split_positive(x);
  return with_log_limits(mul_add(log1p_near_zero(f), std::numbers::log2e, exponent), x);
}

Val log10(Val x) {
  if (!is_single(x)) return call_libm("log10", {x});
  const auto [exponent, f] = split_positive(x);
  // In doubles, so that powers of ten give whole numbers.
  const Val natural =
      mul_add(convert(exponent, kF64), std::numbers::ln2, convert(log1p_near_zero(f), kF64));
  return with_log_limits(convert(natural * std::numbers::log10e, kF32), x);
}

Val log1p(Val x) {
  if (!is_single(x)) return call_libm("log1p", {x});
  const Val sum = x + 1;
  const auto [exponent, f] = split_normal(sum, constant(x, -0.0));
  // What rounding took from the sum, to first order.
  const Val lost = (x - (sum - 1)) / sum;
  const Val result = mul_add(exponent, std::numbers::ln2, log1p_near_zero(f) + lost);
  return select(equal(x, 0), x, with_log_limits(result, sum));
}

/// 2^(y * log2(x)). The product is taken in doubles, because its whole part uses up a float's bits.
Val pow(Val x, Val y) {
  if (!is_single(x)) return call_libm("pow", {x, y});
  const auto [exponent, fraction] = split_positive(x);
  const Val f = convert(fraction, kF64);
  const Val s = f / (f + 2);
  // log(1 + f) is 2 atanh(s), and this is its series.
  const Val series = polynomial(s * s, {1, 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13});
  const Val log2_x = mul_add(series, s * (2 * std::numbers::log2e), convert(exponent, kF64));
  const Val power = min(max(log2_x * convert(y, kF64), -254), 129);
  const Val whole = (power + 0x1.8p52) - 0x1.8p52;
  const Val r = convert(power - whole, kF32);
  const Val usual =
      scale_widely(mul_add(exp2m1_slope(r), r, 1), convert(whole, kF32) + (kRounder + 254));

  return unless_special(usual, ~((x > 0) & (x < kInfinity) & (abs(y) < kInfinity)), "pow", {x, y});
}

Val sin(Val x) { return sine(x, 0, "sin"); }
Val cos(Val x) { return sine(x, 1, "cos"); }

Val tan(Val x) { return is_single(x) ? sin(x) / cos(x) : call_libm("tan", {x}); }

Val asin(Val x) {
  if (!is_single(x)) return call_libm("asin", {x});
  const Val arc = small_arc(abs(x));
  return with_sign_of(select(abs(x) > 0.5, taken_from(std::numbers::pi / 2, arc * 2), arc), x);
}

Val acos(Val x) {
  if (!is_single(x)) return call_libm("acos", {x});
  const Val arc = small_arc(abs(x));
  const Val near_an_end = select(x < 0, taken_from(std::numbers::pi, arc * 2), arc * 2);
  return select(abs(x) > 0.5, near_an_end, taken_from(std::numbers::pi / 2, with_sign_of(arc, x)));
}

Val atan(Val x) {
  if (!is_single(x)) return call_libm("atan", {x});
  return with_sign_of(acute_angle(abs(x), constant(x, 1)), x);
}

Val atan2(Val y, Val x) {
  if (!is_single(x)) return call_libm("atan2", {y, x});
  const Val acute = acute_angle(abs(y), abs(x));
  const Val angle = select(bits_of(x) < 0, taken_from(std::numbers::pi, acute), acute);
  // Two zeros or two infinities have no quotient.
  return unless_special(with_sign_of(angle, y), is_nan(acute), "atan2", {y, x});
}

Val sinh(Val x) {
  if (!is_single(x)) return call_libm("sinh", {x});
  const Val grown = moderate_expm1(min(abs(x), kLargestModerate));
  const Val usual = with_sign_of((grown + grown / (grown + 1)) * 0.5, x);
  return unless_special(usual, abs(x) > kLargestModerate, "sinh", {x});
}

Val cosh(Val x) {
  if (!is_single(x)) return call_libm("cosh", {x});
  const Val grown = exp(abs(x));
  const Val usual = mul_add(grown, 0.5, constant(x, 0.5) / grown);
  return unless_special(usual, abs(x) > kLargestModerate, "cosh", {x});
}

Val tanh(Val x) {
  if (!is_single(x)) return call_libm("tanh", {x});
  const Val grown = moderate_expm1(min(abs(x), 10) * 2);
  return with_sign_of(grown / (grown + 2), x);
}

/// erf(x) is 1 - 2^y, where y / x is nearly a line. Computing 2^y - 1 as such is accurate near 0
/// as well, so one formula serves everywhere.
Val erf(Val x) {
  if (!is_single(x)) return call_libm("erf", {x});
  const Val a = min(abs(x), 5);
  // log2(erfc(a)) / a for 0 <= a <= 3.95, for the relative error of erf. It keeps falling beyond.
  const Val slope =
      polynomial(a, {-1.62790704, -0.918444693, -0.148321569, 0.0278522093, -0.000265111215,
                     -0.00182816724, 0.000557353895, -5.9753871e-05});
  const Val rounded = mul_add(a, slope, kRounder + 127);
  const Val r = mul_add(a, slope, constant(x, kRounder + 127) - rounded);
  const Val scale = power_of_two(rounded);
  return with_sign_of(mul_add(exp2m1_slope(r), r * scale, scale - 1), x);
}

Val rsqrt(Val x) { return constant(x, 1) / x.code().intrinsic(Intrinsic::Sqrt, {x}); }

/// Exact, since doubles hold the whole part of a moderate quotient and its product with `y`.
Val fmod(Val x, Val y) {
  if (!is_single(x)) return call_libm("fmod", {x, y});
  const Val a = convert(abs(x), kF64);
  const Val b = convert(abs(y), kF64);
  const Val whole = x.code().intrinsic(Intrinsic::Trunc, {a / b});
  const Val usual = with_sign_of(convert(a - whole * b, kF32), x);
  return unless_special(usual, ~((whole < 0x1p24) & (b < kInfinity)), "fmod", {x, y});
}

}  // namespace math
}  // namespace tilefuse::cpu
