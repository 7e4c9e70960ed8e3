// Arithmetic, comparisons, logic and the functions of the math library.

#include <cmath>
#include <numbers>

#include "graph/lowerings/comparison.h"
#include "graph/lowerings/lowerings.h"
#include "support/text.h"

namespace tilefuse::graph {
namespace {

using Unary = std::function<Val(const Val&)>;
using Binary = std::function<Val(const Val&, const Val&)>;

Lowering unary(const Unary& fn) {
  return [fn](const Call& c) -> Results { return fn(c[0].math(c.dtype())); };
}

// Most ops round even a number to the type of their result.
Val rounded(const Call& c, const Arg& operand) { return widen(operand.to(c.dtype())); }

bool is_on_host(const Arg& operand) {
  return !operand.is_tensor() || operand.tensor_in_place().device().is_cpu();
}

// The second operand of a product or a quotient keeps its precision if it is a number on the host.
Val factor(const Call& c, const Arg& operand) {
  return is_on_host(operand) ? operand.math(c.dtype()) : rounded(c, operand);
}

// On a GPU so does the first, and so do those of a sum.
Val term(const Call& c, const Arg& operand) {
  return c.device().is_cpu() ? rounded(c, operand) : factor(c, operand);
}

Lowering binary(const Binary& fn) {
  return [fn](const Call& c) -> Results { return fn(rounded(c, c[0]), rounded(c, c[1])); };
}

Lowering scaling(const Binary& fn) {
  return [fn](const Call& c) -> Results { return fn(term(c, c[0]), factor(c, c[1])); };
}

Lowering direct(ScalarOp op) {
  if (info(op).arity == 1) return unary([op](const Val& x) { return apply(op, {x}); });
  return binary([op](const Val& a, const Val& b) { return apply(op, {a, b}); });
}

Lowering rounding(ScalarOp op) {
  return unary([op](const Val& x) { return is_float(x.dtype()) ? apply(op, {x}) : x; });
}

// Both sides are rounded to their common type first, numbers too.
Lowering comparison(const Binary& fn) {
  return [fn](const Call& c) -> Results {
    const DType dtype = compared_type(c, c[0], c[1]);
    return fn(widen(c[0].to(dtype)), widen(c[1].to(dtype)));
  };
}

Lowering logical(ScalarOp op) {
  return [op](const Call& c) -> Results {
    return apply(op, {c[0].to(DType::Bool), c[1].to(DType::Bool)});
  };
}

Lowering predicate(const Unary& fn) {
  return [fn](const Call& c) -> Results {
    const Val x = c[0].tensor();
    return fn(is_float(x.dtype()) ? widen(x) : cast(x, DType::F32));
  };
}

// a + alpha * b, or a - alpha * b.
Val add_scaled(const Call& c, const Arg& first, const Arg& second, bool subtract) {
  const Val a = term(c, first);
  const Val b = term(c, second);
  if (c["alpha"].is_none() || c["alpha"].is(1)) return subtract ? a - b : a + b;
  const Val alpha = subtract ? -term(c, c["alpha"]) : term(c, c["alpha"]);
  return is_float(a.dtype()) ? apply(ScalarOp::Fma, {b, alpha, a}) : a + alpha * b;
}

Val divisor(const Val& b) { return is_float(b.dtype()) ? b : apply(ScalarOp::Divisor, {b}); }

Val truncated_remainder(const Val& a, const Val& b) {
  return apply(ScalarOp::Rem, {a, divisor(b)});
}

// Whether rounding the quotient toward zero rounded it up.
Val rounded_up(const Val& rest, const Val& b) { return ne(rest, 0) & ne(rest < 0, b < 0); }

Val floored_remainder(const Val& a, const Val& b) {
  const Val rest = truncated_remainder(a, b);
  return where(rounded_up(rest, b), rest + b, rest);
}

Val floor_divide(const Val& a, const Val& b) {
  const Val rest = truncated_remainder(a, b);
  const Val borrow = cast(rounded_up(rest, b), a.dtype());
  if (!is_float(a.dtype())) return a / divisor(b) - borrow;
  // floor(a / b) is wrong where the quotient rounds up to a whole number, as in 1 // 0.1.
  const Val nearly = (a - rest) / b - borrow;
  const Val whole = floor(nearly) + cast(nearly - floor(nearly) > 0.5, a.dtype());
  const Val signed_zero = apply(ScalarOp::CopySign, {0, a / b});
  return where(eq(b, 0), a / b, where(eq(nearly, 0), signed_zero, whole));
}

Results divide(const Call& c) {
  const Val a = term(c, c[0]);
  const Val b = factor(c, c[1]);
  if (c["rounding_mode"].is_none()) return a / b;
  if (c["rounding_mode"].text() == "floor") return floor_divide(a, b);
  if (!is_float(a.dtype())) return a / divisor(b);
  // Eager rounds the quotient first, unless the divisor is one number on the host.
  const bool by_number = is_on_host(c[1]) && b.layout().numel() == 1;
  return apply(ScalarOp::Trunc, {by_number ? a / b : widen(cast(a / b, c.dtype()))});
}

Val integer_power(const Val& x, int64_t exponent) {
  if (exponent == 0) return x.builder->scalar({1}, x.dtype());
  if (exponent == 1) return x;
  const Val half = integer_power(x, exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * x;
}

Results power(const Call& c) {
  const Val x = rounded(c, c[0]);
  const Arg exponent = c[1];
  if (is_float(x.dtype())) {
    // Eager has the same special cases, and they differ from pow at infinities and negative zero.
    if (exponent.is(0.5)) return sqrt(x);
    if (exponent.is(-0.5)) return rsqrt(x);
    for (const int n : {0, 1, 2, 3, -1, -2}) {
      if (exponent.is(n)) return n < 0 ? 1 / integer_power(x, -n) : integer_power(x, n);
    }
    return apply(ScalarOp::Pow, {x, rounded(c, exponent)});
  }
  if (!exponent.is_tensor()) {
    decline_if(exponent.integer() < 0, "the exponent is negative");
    return integer_power(x, exponent.integer());
  }
  decline_if(x.dtype() == DType::Bool, "its operands are bools");
  const Val n = exponent.to(x.dtype());
  return where((n < 0) & ne(abs(x), 1), 0, pow(x, n));
}

// A count outside the type's width shifts every bit out.
Lowering shift(ScalarOp op) {
  return binary([op](const Val& x, const Val& count) {
    const int bits = 8 * size_of(x.dtype());
    const Val valid = (count >= 0) & (count < bits);
    const Val shifted = apply(op, {x, where(valid, count, bits - 1)});
    const bool keeps_sign = op == ScalarOp::ShiftRight && is_signed_int(x.dtype());
    return keeps_sign ? shifted : where(valid, shifted, 0);
  });
}

Lowering clamp_between(std::string_view least, std::string_view most) {
  return [=](const Call& c) -> Results {
    // A bound that comes from a size may be beyond a narrow integer.
    const auto is_size = [](const Arg& bound) {
      return !bound.is_none() && !bound.is_tensor() && !bound.scalar().value.constant();
    };
    const bool widens =
        is_int(c.dtype()) && c.dtype() != DType::U64 && (is_size(c[least]) || is_size(c[most]));
    const DType dtype = widens ? DType::I64 : c.dtype();
    Val x = c[0].math(dtype);
    if (!c[least].is_none()) x = maximum(x, c[least].math(dtype));
    if (!c[most].is_none()) x = minimum(x, c[most].math(dtype));
    return x;
  };
}

Results lerp(const Call& c) {
  const Val start = c[0].math(c.dtype());
  const Val end = c[1].math(c.dtype());
  const Val weight = c[2].math(c.dtype());
  // From the nearer end, so that a weight of 0 or 1 is exact.
  const Val near_start = abs(weight) < 0.5;
  return apply(ScalarOp::Fma,
               {where(near_start, weight, weight - 1), end - start, where(near_start, start, end)});
}

Val sign(const Val& x) {
  return x.dtype() == DType::Bool ? x : cast(x > 0, x.dtype()) - cast(x < 0, x.dtype());
}

void add_math_functions(Registry& r) {
  using enum ScalarOp;
  for (const ScalarOp op :
       {Neg,   Abs,   Sqrt,  Rsqrt, Exp,  Exp2, Expm1,  Log,   Log2,     Log10,
        Log1p, Sin,   Cos,   Tan,   Asin, Acos, Atan,   Atan2, Sinh,     Cosh,
        Tanh,  Asinh, Acosh, Atanh, Erf,  Erfc, Lgamma, Hypot, CopySign, NextAfter}) {
    const Lowering lowering = direct(op);
    r.add(cat("aten.", info(op).name), [=](const Call& c) {
      decline_if(op == NextAfter && c.dtype() != math_type(c.dtype()), "the type is narrow");
      return lowering(c);
    });
  }
  r.add("aten.floor", rounding(Floor));
  r.add("aten.ceil", rounding(Ceil));
  r.add("aten.trunc", rounding(Trunc));
  r.add("aten.round.default", rounding(Round));
  r.add("aten.frac", unary([](const Val& x) { return x - apply(Trunc, {x}); }));
  r.add("aten.reciprocal", unary([](const Val& x) { return 1 / x; }));
  r.add({"aten.sign", "aten.sgn"}, unary(sign));
  r.add("aten.deg2rad", unary([](const Val& x) { return x * (std::numbers::pi / 180); }));
  r.add("aten.rad2deg", unary([](const Val& x) { return x * (180 / std::numbers::pi); }));
  r.add("aten.pow", power);
  const std::initializer_list<std::pair<std::string_view, ScalarOp>> special = {
      {"aten.erfinv", Erfinv},
      {"aten.special_erfcx", Erfcx},
      {"aten.special_ndtri", NormalQuantile},
      {"aten.i0", BesselI0},
      {"aten.special_modified_bessel_i0", BesselI0},
      {"aten.special_i1", BesselI1},
      {"aten.special_modified_bessel_i1", BesselI1},
      {"aten.special_bessel_j0", BesselJ0},
      {"aten.special_bessel_j1", BesselJ1},
      {"aten.special_bessel_y0", BesselY0},
      {"aten.special_bessel_y1", BesselY1}};
  for (const auto& [name, op] : special) r.add(name, direct(op));
}

void add_logic(Registry& r) {
  r.add("aten.eq", comparison([](const Val& a, const Val& b) { return eq(a, b); }));
  r.add("aten.ne", comparison([](const Val& a, const Val& b) { return ne(a, b); }));
  r.add("aten.lt", comparison([](const Val& a, const Val& b) { return a < b; }));
  r.add("aten.le", comparison([](const Val& a, const Val& b) { return a <= b; }));
  r.add("aten.gt", comparison([](const Val& a, const Val& b) { return a > b; }));
  r.add("aten.ge", comparison([](const Val& a, const Val& b) { return a >= b; }));
  r.add("aten.isnan", predicate(is_nan));
  r.add("aten.isinf", predicate([](const Val& x) { return eq(abs(x), HUGE_VAL); }));
  r.add("aten.isposinf", predicate([](const Val& x) { return eq(x, HUGE_VAL); }));
  r.add("aten.isneginf", predicate([](const Val& x) { return eq(x, -HUGE_VAL); }));
  r.add("aten.signbit",
        predicate([](const Val& x) { return apply(ScalarOp::CopySign, {1, x}) < 0; }));

  r.add("aten.logical_and", logical(ScalarOp::And));
  r.add("aten.logical_or", logical(ScalarOp::Or));
  r.add("aten.logical_xor", logical(ScalarOp::Xor));
  r.add("aten.logical_not", [](const Call& c) -> Results { return !c[0].to(DType::Bool); });
  r.add("aten.bitwise_and", direct(ScalarOp::And));
  r.add("aten.bitwise_or", direct(ScalarOp::Or));
  r.add("aten.bitwise_xor", direct(ScalarOp::Xor));
  r.add("aten.bitwise_not", unary([](const Val& x) { return x ^ -1; }));
  r.add({"aten.bitwise_left_shift", "aten.__lshift__"}, shift(ScalarOp::ShiftLeft));
  r.add({"aten.bitwise_right_shift", "aten.__rshift__"}, shift(ScalarOp::ShiftRight));

  r.add("aten.where.self", [](const Call& c) -> Results {
    return where(c[0].to(DType::Bool), c[1].to(c.dtype()), c[2].to(c.dtype()));
  });
  r.add("aten.masked_fill", [](const Call& c) -> Results {
    return where(c[1].to(DType::Bool), c[2].to(c.dtype()), c[0].tensor());
  });
}

}  // namespace

DType compared_type(const Call& c, const Arg& a, const Arg& b) {
  const auto holds_floats = [](const Arg& x) {
    return x.is_tensor() && is_float(x.tensor_in_place().dtype());
  };
  const DType common = common_type({a, b});
  const bool is_default = is_float(common) && !holds_floats(a) && !holds_floats(b);
  return is_default && !c["default_dtype"].is_none() ? c["default_dtype"].dtype() : common;
}

void add_arithmetic(Registry& r) {
  add_math_functions(r);
  add_logic(r);
  r.add("aten.add", [](const Call& c) -> Results { return add_scaled(c, c[0], c[1], false); });
  r.add("aten.sub", [](const Call& c) -> Results { return add_scaled(c, c[0], c[1], true); });
  r.add("aten.rsub", [](const Call& c) -> Results { return add_scaled(c, c[1], c[0], true); });
  r.add("aten.mul", scaling([](const Val& a, const Val& b) { return a * b; }));
  r.add({"aten.div", "aten.true_divide"}, divide);
  r.add("aten.floor_divide", scaling(floor_divide));
  r.add("aten.fmod", binary(truncated_remainder));
  r.add("aten.remainder", binary(floored_remainder));
  r.add("aten.minimum", direct(ScalarOp::Min));
  r.add("aten.maximum", direct(ScalarOp::Max));
  r.add("aten.fmin",
        binary([](const Val& a, const Val& b) { return where(is_nan(b) | (a < b), a, b); }));
  r.add("aten.fmax",
        binary([](const Val& a, const Val& b) { return where(is_nan(b) | (a > b), a, b); }));
  r.add({"aten.clamp", "aten.clamp_min", "aten.clamp_max"}, clamp_between("min", "max"));
  r.add("aten.hardtanh", clamp_between("min_val", "max_val"));
  r.add("aten.lerp", lerp);
  // Dynamo writes `addcmul_` and `add_` with it, where their factor is a tensor.
  r.add("prims.fma", [](const Call& c) -> Results {
    const DType t = c.dtype();
    if (!is_float(t)) return c[0].math(t) * c[1].math(t) + c[2].math(t);
    return apply(ScalarOp::Fma, {c[0].math(t), c[1].math(t), c[2].math(t)});
  });
  r.add("aten.addcmul", [](const Call& c) -> Results {
    const DType t = c.dtype();
    return c[0].math(t) + c[3].math(t) * c[1].math(t) * c[2].math(t);
  });
  r.add("aten.addcdiv", [](const Call& c) -> Results {
    const DType t = c.dtype();
    return c[0].math(t) + c[3].math(t) * c[1].math(t) / c[2].math(t);
  });
}

}  // namespace tilefuse::graph
