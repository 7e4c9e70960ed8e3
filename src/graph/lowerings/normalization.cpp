#include <cmath>
#include <numeric>

#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

struct Softmax {
  Val top;
  Val shifted;
  Val powers;
  Val total;

  explicit Softmax(const Call& c) {
    const Val x = c["dtype"].is_none() ? widen(c[0].tensor()) : widen(c[0].to(c.dtype()));
    const std::vector<int> axes = c["dim"].axes(x.rank());
    top = c.b.reduce(ScalarOp::Max, x, axes);
    shifted = x - top;
    powers = exp(shifted);
    total = sum(powers, axes);
  }

  Val result() const { return powers * (1 / total); }
};

std::vector<int> last_axes(const Val& x, size_t count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), x.rank() - static_cast<int>(count));
  return axes;
}

// Applies the call's weight and bias, where it has them. `place` lines each up with `x`.
Val scale_and_shift(const Call& c, Val x, const std::function<Val(const Val&)>& place) {
  if (!c["weight"].is_none()) x = x * place(c["weight"].to(x.dtype()));
  if (!c["bias"].is_none()) x = x + place(c["bias"].to(x.dtype()));
  return x;
}

Results layer_norm(const Call& c) {
  const Val x = widen(c[0].tensor());
  const std::vector<int> axes = last_axes(x, c["normalized_shape"].list().size());
  const Val center = mean(x, axes);
  const Val deviation = x - center;
  const Val inverse = rsqrt(mean(deviation * deviation, axes) + c["eps"].to(x.dtype()));
  return {scale_and_shift(c, deviation * inverse, std::identity{}), center, inverse};
}

Results batch_norm_inference(const Call& c) {
  const Val x = widen(c[0].tensor());
  const auto place = [&](const Val& per_channel) { return along(per_channel, 1, x.rank()); };
  const Val center = c["running_mean"].to(x.dtype());
  const Val inverse = 1 / sqrt(c["running_var"].to(x.dtype()) + c["eps"].to(x.dtype()));
  Results results = scale_and_shift(c, (x - place(center)) * place(inverse), place);
  // The statistics that training saves are empty on some devices, and these on others.
  results.add(center);
  results.add(inverse);
  return results;
}

}  // namespace

void add_normalization(Registry& r) {
  r.add("aten._softmax", [](const Call& c) -> Results { return Softmax(c).result(); });
  r.add("aten._safe_softmax", [](const Call& c) -> Results {
    const Softmax softmax(c);
    return where(eq(softmax.top, -HUGE_VAL), 0, softmax.result());
  });
  r.add("aten._log_softmax", [](const Call& c) -> Results {
    const Softmax softmax(c);
    return softmax.shifted - log(softmax.total);
  });
  r.add("aten.native_layer_norm", layer_norm);
  r.add("aten._native_batch_norm_legit_no_training", batch_norm_inference);
}

}  // namespace tilefuse::graph
