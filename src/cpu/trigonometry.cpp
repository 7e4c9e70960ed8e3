// The functions of math.h on angles and triangles.

#include <functional>
#include <numbers>

#include "cpu/math.h"
#include "cpu/math_parts.h"

namespace tilefuse::cpu::math {
namespace {

constexpr long double kPi = std::numbers::pi_v<long double>;

/// `angle - x`, where the angle is too fine for one number of that type.
Val taken_from(long double angle, Val x) {
  const double high = is_single(x) ? static_cast<float>(angle) : static_cast<double>(angle);
  return (constant(x, static_cast<double>(angle - high)) - x) + high;
}

/// The angle from 0 to pi / 2 whose tangent is `rise / run`. Neither is negative.
Val acute_angle(Val rise, Val run) {
  const Val is_steep = rise > run;
  const Val t = select(is_steep, run, rise) / select(is_steep, rise, run);
  // (atan(t) - t) / t^3 in t^2 for t <= 1, for the relative error of atan.
  const Val square = t * t;
  const Val cubic = polynomial(
      square,
      {-0.333331525, 0.199937686, -0.142110243, 0.106658928, -0.0755199343, 0.0432094261,
       -0.0163665209, 0.00292035984},
      {-0.3333333333333333,    0.19999999999999554,  -0.14285714285648404,   0.11111111107234799,
       -0.09090908969557403,   0.07692305354678655,  -0.06666636435777692,   0.05882074956371294,
       -0.05261265735709454,   0.04752086773576656,  -0.04308119655330471,   0.03872640214042632,
       -0.033750132001619734,  0.027567942297344678, -0.020238706986393514,  0.012756172907694298,
       -0.006575683344151699,  0.002622977891906089, -0.0007518472526973822, 0.0001368724853148122,
       -1.1832505417555692e-05});
  const Val angle = mul_add(cubic * square, t, t);
  return select(is_steep, taken_from(kPi / 2, angle), angle);
}

/// Up to 1/2 this is asin(a). Beyond, it is half of acos(a), which is asin(sqrt((1 - a) / 2)).
Val small_arc(Val a) {
  const Val square = select(a > 0.5, (constant(a, 1) - a) * 0.5, a * a);
  const Val s = select(a > 0.5, square_root(square), a);
  // (asin(s) - s) / s^3 in s^2 for s <= 1/2, for the relative error of asin.
  const Val cubic = polynomial(
      square, {0.166667521, 0.0749530941, 0.0454691499, 0.0241847783, 0.0421583056},
      {0.16666666666666669, 0.07499999999998433, 0.04464285714635543, 0.030381944138531247,
       0.02237217294214989, 0.017352392720869973, 0.013971212973552933, 0.011479177415184906,
       0.01032281435018578, 0.005457506718640358, 0.01740087944269402, -0.014851887071247204,
       0.028757851367421566});
  return mul_add(cubic * square, s, s);
}

/// `x - n * angle`, for an angle that is the sum of `parts`.
Val less_multiple(Val x, Val n, Coefficients parts) {
  for (const double part : parts)
    x = x.code().intrinsic(Intrinsic::Fma, {n, constant(x, -part), x});
  return x;
}

/// The sign of `x` changes if `count` is odd.
Val negated_if_odd(Val x, Val count) {
  return from_bits(bits_of(x) ^ (count << (x.type().bits - 1)));
}

Val sine_of_float(Val magnitude, int quarter_turns) {
  const double rounder = format_of(magnitude).rounder();
  const double phase = 0.5 * quarter_turns;
  Val rounded = mul_add(magnitude, std::numbers::inv_pi, rounder);
  if (quarter_turns != 0) rounded = mul_add(magnitude, std::numbers::inv_pi, phase) + rounder;
  // Three floats that sum to pi within 2^-71.
  const Val r = less_multiple(magnitude, rounded - rounder - phase,
                              {0x1.921fb6p+1, -0x1.777a5cp-24, -0x1.ee59dap-49});
  // (sin(r) - r) / r^3 in r^2 for |r| <= 1.59, for the relative error of sin.
  const Val square = r * r;
  const Val cubic =
      polynomial(square, {-0.166666582, 0.00833303016, -0.000198068417, 2.59946614e-06});
  // Rounding could pass 1, of which acos or sqrt(1 - x^2) would make a NaN.
  return negated_if_odd(min(max(mul_add(cubic * square, r, r), -1), 1), bits_of(rounded));
}

Val sine_of_double(Val magnitude, int quarter_turns) {
  const double rounder = format_of(magnitude).rounder();
  const Val rounded = mul_add(magnitude, 2 * std::numbers::inv_pi, rounder);
  // Three doubles that sum to pi / 2 within 2^-163.
  const Val r =
      less_multiple(magnitude, rounded - rounder,
                    {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110});
  // (sin(r) - r) / r^3 and (cos(r) - 1) / r^2, in r^2 for |r| <= 0.786.
  const Val square = r * r;
  const Val odd =
      polynomial(square, {-0.16666666666666666, 0.008333333333330925, -0.00019841269836722418,
                          2.755731608381636e-06, -2.5051127944014188e-08, 1.5917848524808262e-10});
  const Val even =
      polynomial(square, {-0.5, 0.04166666666666664, -0.0013888888888880693, 2.4801587293630193e-05,
                          -2.7557315544387844e-07, 2.087588326175103e-09, -1.1367793938832811e-11});
  const Val quadrant = bits_of(rounded) + quarter_turns;
  return negated_if_odd(
      select(equal(quadrant & 1, 0), mul_add(odd * square, r, r), mul_add(even, square, 1)),
      shift_right_unsigned(quadrant, 1));
}

/// sin(x + quarter_turns * pi / 2), where `of_angle` lets it.
Val sine(Val x, int quarter_turns) {
  const Val magnitude = abs(x);
  const Val result = (is_single(x) ? sine_of_float : sine_of_double)(magnitude, quarter_turns);
  if (quarter_turns != 0) return result;
  return from_bits(bits_of(result) ^ (bits_of(x) ^ bits_of(magnitude)));
}

/// Reducing an angle needs fused multiply-add, and more of pi's digits the larger it is.
Val of_angle(Val x, const char* name, const std::function<Val()>& usual) {
  const Target& target = x.code().target();
  if (target.is_x86() && !target.has("fma")) return call_per_lane(name, {x});
  return unless_special(usual(), abs(x) > (is_single(x) ? 0x1p17 : 0x1p30), name, {x});
}

}  // namespace

Val sin(Val x) {
  return of_angle(x, "sin", [&] { return sine(x, 0); });
}

Val cos(Val x) {
  return of_angle(x, "cos", [&] { return sine(x, 1); });
}

Val tan(Val x) {
  return of_angle(x, "__nv_tan", [&] { return sine(x, 0) / sine(x, 1); });
}

Val asin(Val x) {
  const Val arc = small_arc(abs(x));
  return with_sign_of(select(abs(x) > 0.5, taken_from(kPi / 2, arc * 2), arc), x);
}

Val acos(Val x) {
  const Val arc = small_arc(abs(x));
  const Val near_an_end = select(x < 0, taken_from(kPi, arc * 2), arc * 2);
  return select(abs(x) > 0.5, near_an_end, taken_from(kPi / 2, with_sign_of(arc, x)));
}

Val atan(Val x) { return with_sign_of(acute_angle(abs(x), constant(x, 1)), x); }

Val atan2(Val y, Val x) {
  const Val acute = acute_angle(abs(y), abs(x));
  const Val angle = select(bits_of(x) < 0, taken_from(kPi, acute), acute);
  // Two zeros or two infinities have no quotient.
  return unless_special(with_sign_of(angle, y), is_nan(acute), "atan2", {y, x});
}

Val hypot(Val x, Val y) {
  const Val a = convert(x, kF64);
  const Val b = convert(y, kF64);
  const Val sum = mul_add(a, a, b * b);
  // Beyond these bounds a square overflows or loses bits, or a side is not finite.
  const Val is_usual = (sum < kInfinity) & ((sum > 0x1p-960) | (equal(a, 0) & equal(b, 0)));
  return unless_special(convert(square_root(sum), x.type().element()), ~is_usual, "__nv_hypot",
                        {x, y});
}

}  // namespace tilefuse::cpu::math
