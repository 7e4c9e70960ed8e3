#include <cmath>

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

}  // namespace

void add_softmax(Registry& r) {
  r.add("aten._softmax", [](const Call& c) -> Results { return Softmax(c).result(); });
  r.add("aten._safe_softmax", [](const Call& c) -> Results {
    const Softmax softmax(c);
    return where(eq(softmax.top, -HUGE_VAL), 0, softmax.result());
  });
  r.add("aten._log_softmax", [](const Call& c) -> Results {
    const Softmax softmax(c);
    return softmax.shifted - log(softmax.total);
  });
  r.add("aten._softmax_backward_data", [](const Call& c) -> Results {
    const Val grad = widen(c[0].tensor());
    const Val y = c["output"].to(grad.dtype());
    return y * (grad - sum(grad * y, c["dim"].axes(y.rank())));
  });
  r.add("aten._log_softmax_backward_data", [](const Call& c) -> Results {
    const Val grad = widen(c[0].tensor());
    const Val y = c["output"].to(grad.dtype());
    return grad - exp(y) * sum(grad, c["dim"].axes(y.rank()));
  });
}

}  // namespace tilefuse::graph
