#include <numbers>

#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

Lowering activation(const std::function<Val(const Call&, const Val&)>& fn) {
  return [fn](const Call& c) -> Results { return fn(c, c[0].math(c.dtype())); };
}

Val gelu(const Call& c, const Val& x) {
  if (c["approximate"].text() == "tanh") {
    constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return 0.5 * x * (1 + tanh(kScale * (x + 0.044715 * (x * x * x))));
  }
  return 0.5 * x * (1 + apply(ScalarOp::Erf, {x * (std::numbers::sqrt2 / 2)}));
}

Val relu6_of_shifted(const Val& x) { return minimum(maximum(x + 3, 0), 6); }

}  // namespace

Val sigmoid(const Val& x) { return 1 / (1 + exp(-x)); }

void add_activations(Registry& r) {
  using C = const Call&;
  using X = const Val&;
  r.add("aten.relu", activation([](C, X x) { return maximum(x, 0); }));
  r.add("aten.sigmoid", activation([](C, X x) { return sigmoid(x); }));
  r.add("aten.silu", activation([](C, X x) { return x / (1 + exp(-x)); }));
  r.add("aten.gelu", activation(gelu));
  r.add("aten.mish", activation([](C, X x) { return x * tanh(log1p(exp(x))); }));
  r.add("aten.hardsigmoid", activation([](C, X x) { return relu6_of_shifted(x) / 6; }));
  r.add("aten.hardswish", activation([](C, X x) { return x * relu6_of_shifted(x) / 6; }));
  r.add("aten.hardtanh", activation([](C c, X x) {
          return minimum(maximum(x, c["min_val"].to(x.dtype())), c["max_val"].to(x.dtype()));
        }));
  r.add("aten.leaky_relu", activation([](C c, X x) {
          return where(x > 0, x, x * c["negative_slope"].to(x.dtype()));
        }));
  r.add("aten.threshold", activation([](C c, X x) {
          return where(x <= c["threshold"].to(x.dtype()), c["value"].to(x.dtype()), x);
        }));
  r.add("aten.elu", activation([](C c, X x) {
          const Val scale = c["scale"].to(x.dtype());
          const Val grown = apply(ScalarOp::Expm1, {x * c["input_scale"].to(x.dtype())});
          return where(x > 0, x * scale, grown * (c["alpha"].to(x.dtype()) * scale));
        }));
  r.add("aten.softplus", activation([](C c, X x) {
          const Val beta = c["beta"].to(x.dtype());
          return where(x * beta > c["threshold"].to(x.dtype()), x, log1p(exp(x * beta)) / beta);
        }));
}

}  // namespace tilefuse::graph
