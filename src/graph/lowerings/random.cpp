// Dropout and random tensors. They follow PyTorch's seed, but do not draw eager's bits.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "graph/lowerings/lowerings.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

int significant_bits(DType dtype) {
  switch (dtype) {
    case DType::BF16: return 8;
    case DType::F16: return 11;
    case DType::F32: return 24;
    default: return 53;
  }
}

Val draw(const Call& c) {
  decline_if(!c["generator"].is_none(), "it has a generator of its own");
  const Exprs sizes = c.result().sizes;
  if (c["seed"].is_none()) return c.b.random_bits(sizes);
  const Val seed = c["seed"].tensor();
  const Val place =
      c.b.generate(sizes, DType::I64, [&](const Exprs& i) { return sym::flatten(i, sizes); });
  return apply(ScalarOp::Philox, {select(seed, 0, 1) + place, select(seed, 0, 0)});
}

// In [0, 1), even once it is rounded from its math type to `dtype`.
Val unit(const Val& bits, DType dtype) {
  const int digits = significant_bits(dtype);
  const Val word = cast(bits, dtype == DType::F64 ? DType::I64 : DType::I32);
  return cast(word & ((int64_t{1} << digits) - 1), math_type(dtype)) * std::ldexp(1.0, -digits);
}

DType real_type(const Call& c) { return c.dtype() == DType::F64 ? DType::F64 : DType::F32; }

Val uniform(const Call& c) { return unit(draw(c), real_type(c)); }

// By Box and Muller's method.
Val normal(const Call& c) {
  const Val bits = draw(c);
  const DType dtype = real_type(c);
  const Val more = dtype == DType::F64 ? draw(c) : apply(ScalarOp::ShiftRight, {bits, 32});
  return sqrt(-2 * log(1 - unit(bits, dtype))) * cos(2 * std::numbers::pi * unit(more, dtype));
}

// Never 0, as in eager: callers divide by it and take its logarithm.
Val exponential(const Call& c) {
  const DType dtype = real_type(c);
  return -log1p(-maximum(uniform(c), std::ldexp(0.5, -significant_bits(dtype))));
}

Results uniform_between(const Call& c) {
  const double from = c["from"].real();
  const double to = c["to"].real();
  decline_if(!is_float(c.dtype()) || !(from <= to) || to - from > std::numeric_limits<float>::max(),
             "its range is not valid");
  const Val x = cast(uniform(c) * (to - from) + from, c.dtype());
  return where(eq(widen(x), widen(c["to"].to(c.dtype()))), from, x);
}

Results scaled_normal(const Call& c) {
  const DType dtype = real_type(c);
  const Val spread = c["std"].to(dtype);
  Val x = normal(c) * spread + c["mean"].to(dtype);
  if (c["std"].is_tensor())
    return checked(x, spread >= 0, "normal expects all elements of std >= 0.0");
  decline_if(!(c["std"].real() >= 0), "std is negative");
  return x;
}

Results integer_between(const Call& c) {
  const Expr low = c["low"].is_none() ? 0 : c["low"].size();
  const Expr high = c["high"].size();
  // Past these the remainder would be visibly biased, or eager would check or change the bounds.
  const int digits = is_float(c.dtype())        ? significant_bits(c.dtype())
                     : c.dtype() == DType::Bool ? 1
                                                : 8 * size_of(c.dtype()) - 1;
  const int64_t limit = int64_t{1} << std::min(digits, 40);
  const int64_t least = is_float(c.dtype()) || is_signed_int(c.dtype()) ? -limit : 0;
  decline_if(!sym::prove_less(low, high) || low.range().lo < least || high.range().hi > limit,
             "its range may be empty or too wide");
  const Val bits = draw(c) & std::numeric_limits<int64_t>::max();
  return apply(ScalarOp::Rem, {bits, high - low}) + low;
}

Results bernoulli(const Call& c) {
  const Arg given = c["p"].is_none() ? c[0] : c["p"];
  const Val p = given.to(real_type(c));
  const Val heads = uniform(c) < p;
  if (given.is_tensor()) {
    return checked(heads, (p >= 0) & (p <= 1), "bernoulli expects all probabilities in [0, 1]");
  }
  decline_if(!(given.real() >= 0 && given.real() <= 1), "p is not a probability");
  return heads;
}

Results dropout(const Call& c) {
  const Val x = c[0].tensor();
  if (c["train"].is(0)) return {x, c.b.scalar({1}, DType::Bool)};
  const double p = c["p"].real();
  decline_if(!is_float(x.dtype()) || !(p >= 0 && p <= 1), "its arguments are not valid");
  const Val kept = unit(draw(c), DType::F32) >= p;
  const Val wide = widen(x);
  return {wide * cast(kept, wide.dtype()) * (p == 1 ? 0 : 1 / (1 - p)), kept};
}

// A parameter that eager requires to lie strictly between 0 and `most`.
double positive(const Arg& parameter, double most = HUGE_VAL) {
  decline_if(!(parameter.real() > 0 && parameter.real() < most), "a parameter is out of range");
  return parameter.real();
}

}  // namespace

void add_random(Registry& r) {
  using C = const Call&;
  r.add({"aten.native_dropout", "tilefuse.seeded_dropout"}, dropout);
  r.add("aten.native_dropout_backward", [](C c) -> Results {
    const DType dtype = math_type(c.dtype());
    return c[0].to(dtype) * c["mask"].to(dtype) * c["scale"].to(dtype);
  });
  r.add("aten.bernoulli", bernoulli);
  r.add({"aten.rand", "aten.rand_like"}, [](C c) -> Results {
    decline_if(!is_float(c.dtype()), "its result is not of floats");
    return unit(draw(c), c.dtype());
  });
  r.add({"aten.randn", "aten.randn_like"}, [](C c) -> Results {
    decline_if(!is_float(c.dtype()), "its result is not of floats");
    return normal(c);
  });
  r.add({"aten.randint", "aten.randint_like"}, integer_between);
  r.add("aten.uniform", uniform_between);
  r.add({"aten.normal", "aten.normal_functional"}, scaled_normal);
  r.add("aten.exponential", [](C c) -> Results { return exponential(c) / positive(c["lambd"]); });
  r.add("aten.log_normal",
        [](C c) -> Results { return exp(normal(c) * positive(c["std"]) + c["mean"].real()); });
  r.add("aten.geometric", [](C c) -> Results {
    return apply(ScalarOp::Ceil, {exponential(c) / -std::log1p(-positive(c["p"], 1))});
  });
}

}  // namespace tilefuse::graph
