// Tensors made from numbers.

#include <numbers>

#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

Lowering filled_with(int64_t value) {
  return [value](const Call& c) -> Results { return c.b.scalar({value}, c.dtype()); };
}

Lowering filled_from(std::string_view parameter) {
  return [parameter](const Call& c) -> Results { return c[parameter].to(c.dtype()); };
}

Results arange(const Call& c) {
  const DType dtype = is_float(c.dtype()) ? DType::F64 : DType::I64;
  Val value = c.b.generate(c.result().sizes, dtype, [](const Exprs& i) { return i[0]; });
  if (!c["step"].is_none() && !c["step"].is(1)) value = value * c["step"].to(dtype);
  if (!c["start"].is_none() && !c["start"].is(0)) value = value + c["start"].to(dtype);
  return value;
}

// From the nearer end, so that both ends are exact.
Val evenly_spaced(const Call& c) {
  const Expr steps = c.result().sizes[0];
  const auto end_point = [&](const Arg& arg) {
    return cast(is_float(c.dtype()) ? arg.tensor() : arg.to(c.dtype()), DType::F64);
  };
  const Val start = end_point(c["start"]);
  const Val end = end_point(c["end"]);
  const Val step = (end - start) / sym::max(steps - 1, 1);
  const Val i = c.b.generate({steps}, DType::F64, [](const Exprs& at) { return at[0]; });
  return where(i < sym::max(sym::floor_div(steps, 2), 1), start + step * i,
               end - step * (steps - 1 - i));
}

// `shape` takes the position within the period, from 0 to 1.
Lowering window(const std::function<Val(const Call&, const Val&)>& shape) {
  return [shape](const Call& c) -> Results {
    const Expr length = c.result().sizes[0];
    const bool periodic = c["periodic"].is_none() || c["periodic"].flag();
    const Val i = c.b.generate({length}, DType::F64, [](const Exprs& at) { return at[0]; });
    const Val alone = c.b.scalar({sym::equal(length, 1)}, DType::Bool);
    return where(alone, 1, shape(c, i / (periodic ? length : length - 1)));
  };
}

Val wave(const Val& phase, int cycles) { return cos(phase * (2 * std::numbers::pi * cycles)); }

void add_windows(Registry& r) {
  using C = const Call&;
  using X = const Val&;
  r.add("aten.hann_window", window([](C, X t) { return 0.5 - 0.5 * wave(t, 1); }));
  r.add("aten.hamming_window", window([](C c, X t) {
          return c["alpha"].real_or(0.54) - c["beta"].real_or(0.46) * wave(t, 1);
        }));
  r.add("aten.blackman_window",
        window([](C, X t) { return 0.42 - 0.5 * wave(t, 1) + 0.08 * wave(t, 2); }));
  r.add("aten.bartlett_window", window([](C, X t) { return 1 - abs(2 * t - 1); }));
}

}  // namespace

Val positions(const Val& x, int axis, DType dtype) {
  return along(x.builder->generate({x.size(axis)}, dtype, [](const Exprs& i) { return i[0]; }),
               axis, x.rank());
}

Val zeros_like_result(const Call& c, DType dtype) {
  const Layout result = c.result();
  return c.b.copy(c.b.scalar({0}, dtype), dense(dtype, result.sizes, likely_order(result)));
}

void add_creation(Registry& r) {
  r.add({"aten.empty", "aten.empty_like", "aten.empty_strided", "aten.empty_permuted",
         "aten.new_empty", "aten.new_empty_strided"},
        [](const Call& c) -> Results { return c.b.uninitialized(c.result()); });
  r.add(
      {"aten.zeros", "aten.zeros_like", "aten.new_zeros", "aten.zero", "aten._efficientzerotensor"},
      filled_with(0));
  r.add({"aten.ones", "aten.ones_like", "aten.new_ones"}, filled_with(1));
  r.add({"aten.full", "aten.full_like", "aten.new_full"}, filled_from("fill_value"));
  r.add("aten.fill", filled_from("value"));
  r.add("aten.scalar_tensor", filled_from("s"));
  r.add("aten.arange", arange);
  r.add("aten.linspace", [](const Call& c) -> Results {
    decline_if(!is_float(c.dtype()) && !c.device().is_cpu(), "eager's steps are rounded");
    return evenly_spaced(c);
  });
  r.add("aten.logspace", [](const Call& c) -> Results {
    decline_if(!is_float(c.dtype()), "its result is of integers");
    return pow(c["base"].to(DType::F64), evenly_spaced(c));
  });
  add_windows(r);
  r.add("aten.eye", [](const Call& c) -> Results {
    return c.b.generate(c.result().sizes, c.dtype(),
                        [](const Exprs& i) { return sym::equal(i[0], i[1]); });
  });
}

}  // namespace tilefuse::graph
