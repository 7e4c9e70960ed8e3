#include "graph/lowerings/lowerings.h"
#include "graph/lowerings/scalars.h"
#include "graph/lowerings/selection.h"

namespace tilefuse::graph {
namespace {

// The values of a loss's `reduction`.
constexpr int64_t kNone = 0;
constexpr int64_t kMean = 1;

/// A function of the call, its input and its target.
using Term = std::function<Val(const Call&, const Val&, const Val&)>;

Val weighted(const Call& c, const Val& x) {
  return c["weight"].is_none() ? x : x * c["weight"].to(x.dtype());
}

Val evaluate(const Call& c, const Term& term) {
  return weighted(c, term(c, c["self"].math(c.dtype()), c["target"].math(c.dtype())));
}

Lowering loss(const Term& term) {
  return [term](const Call& c) -> Results {
    const Val each = evaluate(c, term);
    const int64_t reduction = c["reduction"].integer();
    if (reduction == kNone) return each;
    const std::vector<int> axes = axes_between(0, each.rank());
    return reduction == kMean ? mean(each, axes) : sum(each, axes);
  };
}

Lowering loss_backward(const Term& slope) {
  return [slope](const Call& c) -> Results {
    Val grad = c[0].math(c.dtype());
    if (c["reduction"].integer() == kMean) grad = grad / c["self"].tensor().layout().numel();
    return evaluate(c, slope) * grad;
  };
}

Val cross_entropy(const Call& /*c*/, const Val& x, const Val& target) {
  const auto is_probability = [](const Val& p) { return (p >= 0) & (p <= 1); };
  constexpr double kLeastLog = -100;
  const Val each =
      (target - 1) * maximum(log1p(-x), kLeastLog) - target * maximum(log(x), kLeastLog);
  return checked(each, is_probability(x) & is_probability(target),
                 "all elements of input and target should be between 0 and 1");
}

Val cross_entropy_of_logits(const Call& c, const Val& x, const Val& target) {
  Val likelihood = log_sigmoid(x);
  if (!c["pos_weight"].is_none()) {
    likelihood = likelihood * ((c["pos_weight"].to(x.dtype()) - 1) * target + 1);
  }
  return (1 - target) * x - likelihood;
}

/// The targets of a negative log likelihood. Each tensor has the input's rank, and length 1 along
/// its axis of classes.
struct Targets {
  int axis;
  Val counted;
  Val classes;  ///< With 0 for those that are ignored.
  Val weights;  ///< Likewise.

  Targets(const Call& c, const Val& x) : axis(x.rank() == 1 ? 0 : 1) {
    Val given = c["target"].to(DType::I64);
    if (given.rank() < x.rank()) given = unsqueeze(given, axis);
    check_sizes(c, given.sizes(), with(x.sizes(), axis, 1));
    counted = ne(given, c["ignore_index"].size());
    classes = where(counted, given, 0);
    const DType dtype = math_type(x.dtype());
    if (c["weight"].is_none()) {
      weights = cast(counted, dtype);
    } else {
      const Val all = expand(along(c["weight"].tensor(), axis, x.rank()), x.sizes());
      weights = where(counted, cast(pick(all), dtype), 0);
    }
  }

  Val pick(const Val& x) const {
    return x.builder->gather(x, with(x.sizes(), axis, 1),
                             {indexer(classes, x, axis, IndexRule::IndexError)}, replacing(axis));
  }
};

Results nll_loss(const Call& c) {
  const Val x = c["self"].tensor();
  const Targets targets(c, x);
  const Val each = where(targets.counted, -widen(targets.pick(x)) * targets.weights, 0);
  const std::vector<int> axes = axes_between(0, x.rank());
  const int64_t reduction = c["reduction"].integer();
  if (reduction == kNone && x.rank() > 1) return {each, c.b.scalar({0}, c.dtype())};
  const Val total = sum(each, axes);
  const Val weight = sum(targets.weights, axes);
  return {reduction == kMean ? total / weight : total, weight};
}

// A comparison for each class, unlike a scatter, fuses with the backward of log_softmax.
Results nll_loss_backward(const Call& c) {
  const Val x = c["self"].tensor();
  const Targets targets(c, x);
  Val grad = c[0].math(c.dtype());
  if (grad.rank() > 0 && grad.rank() < x.rank()) grad = unsqueeze(grad, targets.axis);
  if (c["reduction"].integer() == kMean) grad = grad / c["total_weight"].math(c.dtype());
  return where(eq(positions(x, targets.axis), targets.classes),
               where(targets.counted, -grad * targets.weights, 0), 0);
}

}  // namespace

void add_losses(Registry& r) {
  using C = const Call&;
  using X = const Val&;
  r.add({"aten.nll_loss_forward", "aten.nll_loss2d_forward"}, nll_loss);
  r.add({"aten.nll_loss_backward", "aten.nll_loss2d_backward"}, nll_loss_backward);

  r.add("aten.mse_loss", loss([](C, X x, X target) {
          const Val error = x - target;
          return error * error;
        }));
  r.add("aten.mse_loss_backward", loss_backward([](C, X x, X target) { return 2 * (x - target); }));

  r.add("aten.smooth_l1_loss", loss([](C c, X x, X target) {
          const double beta = c["beta"].real();
          const Val error = abs(x - target);
          return where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta);
        }));
  r.add("aten.smooth_l1_loss_backward", loss_backward([](C c, X x, X target) {
          decline_if(c["beta"].is(0), "beta is 0");
          return clamp((x - target) / c["beta"].real(), -1, 1);
        }));

  r.add("aten.huber_loss", loss([](C c, X x, X target) {
          const double delta = c["delta"].real();
          const Val error = abs(x - target);
          return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta));
        }));
  r.add("aten.huber_loss_backward", loss_backward([](C c, X x, X target) {
          return clamp(x - target, -c["delta"].real(), c["delta"].real());
        }));

  r.add("aten.soft_margin_loss", loss([](C, X x, X target) { return log1p(exp(-x * target)); }));
  r.add("aten.soft_margin_loss_backward", loss_backward([](C, X x, X target) {
          const Val z = exp(-x * target);
          return -target * z / (1 + z);
        }));

  r.add("aten.binary_cross_entropy", loss(cross_entropy));
  r.add("aten.binary_cross_entropy_backward", loss_backward([](C, X x, X target) {
          return (x - target) / maximum((1 - x) * x, 1e-12F);
        }));
  r.add("aten.binary_cross_entropy_with_logits", loss(cross_entropy_of_logits));
}

}  // namespace tilefuse::graph
