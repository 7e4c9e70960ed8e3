#include <numbers>

#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

Lowering activation(const std::function<Val(const Call&, const Val&)>& fn) {
  return [fn](const Call& c) -> Results { return fn(c, c[0].math(c.dtype())); };
}

// `fn` takes the gradient, then the input or the output that was saved.
Lowering backward(const std::function<Val(const Call&, const Val&, const Val&)>& fn,
                  int saved = 1) {
  return [=](const Call& c) -> Results {
    return fn(c, c[0].math(c.dtype()), c[saved].math(c.dtype()));
  };
}

constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

Val gelu_tanh(const Val& x) { return tanh(kGeluScale * (x + kGeluCubic * (x * x * x))); }
Val gelu_erf(const Val& x) { return apply(ScalarOp::Erf, {x * (std::numbers::sqrt2 / 2)}); }

Val gelu(const Call& c, const Val& x) {
  return 0.5 * x * (1 + (c["approximate"].text() == "tanh" ? gelu_tanh(x) : gelu_erf(x)));
}

Val gelu_backward(const Call& c, const Val& grad, const Val& x) {
  if (c["approximate"].text() == "tanh") {
    const Val t = gelu_tanh(x);
    const Val inner_slope = kGeluScale * (1 + 3 * kGeluCubic * (x * x));
    return grad * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * inner_slope);
  }
  return grad * (0.5 * (1 + gelu_erf(x)) + x * (exp(-0.5 * (x * x)) * (kGeluScale / 2)));
}

Val elu_backward(const Call& c, const Val& grad, const Val& x) {
  const Val scale = c["scale"].to(x.dtype());
  const Val input_scale = c["input_scale"].to(x.dtype());
  const Val depth = c["alpha"].to(x.dtype()) * scale;
  const Val slope = c["is_result"].flag() ? x + depth : depth * exp(x * input_scale);
  return where(x <= 0, grad * input_scale * slope, grad * scale);
}

// Eager rounds the bound to the tensor's type.
Val within_lambda(const Call& c, const Val& x) { return abs(x) <= widen(c["lambd"].to(c.dtype())); }

struct Gate {
  int axis;
  Val value;
  Val opening;

  explicit Gate(const Call& c) : axis(c["dim"].axis(c["self"].tensor().rank())) {
    const Val x = c["self"].tensor();
    const Expr half = sym::floor_div(x.size(axis), 2);
    value = widen(narrow(x, axis, 0, half));
    opening = sigmoid(widen(narrow(x, axis, half, half)));
  }
};

void add_backwards(Registry& r) {
  using C = const Call&;
  using X = const Val&;
  r.add("aten.threshold_backward", backward([](C c, X grad, X x) {
          return where(x <= c["threshold"].to(x.dtype()), 0, grad);
        }));
  r.add("aten.sigmoid_backward", backward([](C, X grad, X y) { return grad * (1 - y) * y; }));
  r.add("aten.tanh_backward",
        backward([](C, X grad, X y) { return grad * apply(ScalarOp::Fma, {-y, y, 1}); }));
  r.add("aten.gelu_backward", backward(gelu_backward));
  r.add("aten.silu_backward", backward([](C, X grad, X x) {
          const Val s = sigmoid(x);
          return grad * s * (1 + x * (1 - s));
        }));
  r.add("aten.mish_backward", backward([](C, X grad, X x) {
          const Val t = tanh(log1p(exp(x)));
          return grad * (t + x * sigmoid(x) * (1 - t * t));
        }));
  r.add("aten.elu_backward", backward(elu_backward, 5));
  r.add("aten.hardtanh_backward", backward([](C c, X grad, X x) {
          const Val flat = (x <= c["min_val"].to(x.dtype())) | (x >= c["max_val"].to(x.dtype()));
          return where(flat, 0, grad);
        }));
  r.add("aten.hardsigmoid_backward",
        backward([](C, X grad, X x) { return where(abs(x) < 3, grad / 6, 0); }));
  r.add("aten.hardswish_backward", backward([](C, X grad, X x) {
          return where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad));
        }));
  r.add("aten.leaky_relu_backward", backward([](C c, X grad, X x) {
          decline_if(c["self_is_result"].flag() && c["negative_slope"].real() < 0,
                     "the result does not tell the input's sign");
          return where(x > 0, grad, grad * c["negative_slope"].to(x.dtype()));
        }));
  r.add("aten.softplus_backward", backward([](C c, X grad, X x) {
          const Val scaled = x * c["beta"].to(x.dtype());
          const Val z = exp(scaled);
          return where(scaled > c["threshold"].to(x.dtype()), grad, grad * z / (z + 1));
        }));
  r.add({"aten.hardshrink_backward", "aten.softshrink_backward"},
        backward([](C c, X grad, X x) { return where(within_lambda(c, x), 0, grad); }));
  r.add("aten.log_sigmoid_backward", backward([](C, X grad, X x) {
          const Val z = exp(-abs(x));
          return grad * (where(x < 0, 1, z) / (1 + z));
        }));
  r.add("aten._prelu_kernel_backward", [](C c) -> Results {
    const Val grad = c[0].math(c.dtype());
    const Val x = c[1].math(c.dtype());
    return {where(x > 0, grad, c[2].math(c.dtype()) * grad), where(x > 0, 0, x * grad)};
  });
  r.add("aten.glu_backward", [](C c) -> Results {
    const Gate gate(c);
    const Val passed = c[0].math(c.dtype()) * gate.opening;
    return concatenate(c, {passed, passed * (1 - gate.opening) * gate.value}, gate.axis);
  });
}

Val relu6_of_shifted(const Val& x) { return clamp(x + 3, 0, 6); }

}  // namespace

Val sigmoid(const Val& x) { return 1 / (1 + exp(-x)); }

Val log_sigmoid(const Val& x) { return minimum(x, 0) - log1p(exp(-abs(x))); }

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
  r.add("aten.leaky_relu", activation([](C c, X x) {
          return where(x > 0, x, x * c["negative_slope"].to(x.dtype()));
        }));
  r.add("aten.threshold", activation([](C c, X x) {
          return where(x <= c["threshold"].to(x.dtype()), c["value"].to(x.dtype()), x);
        }));
  r.add("aten.elu", activation([](C c, X x) {
          const Val scale = c["scale"].to(x.dtype());
          const Val grown = expm1(x * c["input_scale"].to(x.dtype()));
          return where(x > 0, x * scale, grown * (c["alpha"].to(x.dtype()) * scale));
        }));
  r.add("aten.celu", activation([](C c, X x) {
          const double alpha = c["alpha"].real();
          decline_if(alpha == 0, "alpha is 0");
          return where(x > 0, x, expm1(x * (1 / alpha)) * alpha);
        }));
  r.add("aten._prelu_kernel",
        activation([](C c, X x) { return where(x > 0, x, c["weight"].math(c.dtype()) * x); }));
  r.add("aten.hardshrink", activation([](C c, X x) { return where(within_lambda(c, x), 0, x); }));
  r.add("aten.softshrink", activation([](C c, X x) {
          const Val lambda = widen(c["lambd"].to(c.dtype()));
          return where(x > lambda, x - lambda, where(x < -lambda, x + lambda, x * 0));
        }));
  r.add("aten.log_sigmoid_forward", [](C c) -> Results {
    const Val x = c[0].math(c.dtype());
    return {log_sigmoid(x), exp(-abs(x))};
  });
  r.add("aten.glu", [](C c) -> Results {
    const Gate gate(c);
    return gate.value * gate.opening;
  });
  add_backwards(r);
  r.add("aten.softplus", activation([](C c, X x) {
          const Val beta = c["beta"].to(x.dtype());
          return where(x * beta > c["threshold"].to(x.dtype()), x, log1p(exp(x * beta)) / beta);
        }));
}

}  // namespace tilefuse::graph
