#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/lowerings/lowerings.h"
#include "graph/lowerings/selection.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

std::vector<int> axes_of(const Call& c) { return c["dim"].axes(c[0].tensor().rank()); }

// The operand of an op that first converts it to the type of its result.
Val converted(const Call& c) { return widen(c[0].to(c.dtype())); }

Lowering fold(ScalarOp op) {
  return [op](const Call& c) -> Results { return c.b.reduce(op, converted(c), axes_of(c)); };
}

Lowering truth(ScalarOp op) {
  return [op](const Call& c) -> Results {
    // Unlike the others, these reduce nothing if the list of axes is empty.
    const bool nothing = c["dim"].is_list() && c["dim"].list().empty();
    return c.b.reduce(op, c[0].to(DType::Bool), nothing ? std::vector<int>{} : axes_of(c));
  };
}

Lowering running(ScalarOp op) {
  return [op](const Call& c) -> Results {
    const Val x = converted(c);
    return c.b.scan(op, x, c["dim"].axis(x.rank()));
  };
}

// The first place along `axes`, counted in row-major order, that holds `best` or a NaN.
Val position_of(const Val& best, const Val& x, const std::vector<int>& axes) {
  const Val place = x.builder->generate(x.sizes(), DType::I64, [&](const Exprs& i) {
    Expr flat = 0;
    for (const int axis : axes) flat = flat * x.size(axis) + i[axis];
    return flat;
  });
  const Val found = is_float(x.dtype()) ? eq(x, best) | is_nan(x) : eq(x, best);
  return x.builder->reduce(ScalarOp::Min, where(found, place, std::numeric_limits<int64_t>::max()),
                           axes);
}

void add_extremes(Registry& r, const std::string& name, ScalarOp op) {
  r.add({"aten.a" + name, "aten." + name + ".default"}, fold(op));
  r.add("aten." + name + ".dim", [op](const Call& c) -> Results {
    const Val x = widen(c[0].tensor());
    const Val best = c.b.reduce(op, x, axes_of(c));
    return {best, position_of(best, x, axes_of(c))};
  });
  r.add("aten.arg" + name, [op](const Call& c) -> Results {
    const Val x = widen(c[0].tensor());
    return position_of(c.b.reduce(op, x, axes_of(c)), x, axes_of(c));
  });
}

struct Moments {
  Val variance;
  Val mean;
};

// Two passes: the sum of squares less the square of the sum would cancel.
Moments moments(const Call& c) {
  const Val x = converted(c);
  const std::vector<int> axes = axes_of(c);
  const Val center = mean(x, axes);
  const Val deviation = x - center;
  const Val n = c.b.scalar({count(x, axes)}, x.dtype());
  const Val freedom = c["correction"].is_none() ? n - 1 : n - c["correction"].to(x.dtype());
  return {sum(deviation * deviation, axes) / maximum(freedom, 0), center};
}

Results log_sum_exp(const Call& c) {
  const Val x = converted(c);
  const Val top = c.b.reduce(ScalarOp::Max, x, axes_of(c));
  const Val shift = where(eq(abs(top), HUGE_VAL), 0, top);
  return log(sum(exp(x - shift), axes_of(c))) + shift;
}

// The latest place that holds the extreme so far, or a NaN.
Lowering running_extreme(ScalarOp op) {
  return [op](const Call& c) -> Results {
    const Val x = widen(at_least_1d(c[0].tensor()));
    const int axis = c["dim"].axis(x.rank());
    const Val best = c.b.scan(op, x, axis);
    const Val places = where(eq(x, best) | is_nan(x), positions(x, axis), 0);
    return {best, c.b.scan(ScalarOp::Max, places, axis)};
  };
}

Results renorm(const Call& c) {
  const Val x = converted(c);
  const Val length = norm(x, c["p"].real(), all_axes_but(x, c["dim"].axis(x.rank())));
  const Val most = c["maxnorm"].to(x.dtype());
  return x * where(length > most, most / (length + 1e-7), 1);
}

Results distances(const Call& c) {
  const Val a = converted(c);
  const Val b = c[1].math(c.dtype());
  const Val differences = unsqueeze(a, a.rank() - 1) - unsqueeze(b, b.rank() - 2);
  return norm(differences, c["p"].real(), {differences.rank() - 1});
}

// The pairs of rows (i, j) with i < j, in order. Row i's pairs begin at i * (2n - i - 1) / 2.
Results distances_within(const Call& c) {
  const Val x = converted(c);
  const Expr& n = x.size(0);
  const Exprs sizes = {c.result().sizes[0], x.size(1)};
  decline_if(!sym::prove_less(1, n), "it may have no pairs");
  const Val k = c.b.generate({sizes[0], 1}, DType::F64, [](const Exprs& i) { return i[0]; });
  const Val middle = c.b.scalar({n}, DType::F64) - 0.5;
  const Val first = floor(middle - sqrt(middle * middle - 1 - 2 * k));
  const Val second = k - first * (2 * middle - first) / 2 + first + 1;
  const auto rows = [&](const Val& which) {
    return c.b.gather(x, sizes, {{which, {n}}}, replacing(0));
  };
  return norm(rows(first) - rows(second), c["p"].real(), {1});
}

Results cross_product(const Call& c) {
  const Exprs sizes = c.result().sizes;
  const int axis = c["dim"].axis(c.result().rank());
  const auto turned = [&](int operand, int places) {
    return c.b.reindex(expand(c[operand].math(c.dtype()), sizes), sizes, [&](const Exprs& i) {
      return with(i, axis, sym::mod(i[axis] + places, 3));
    });
  };
  return turned(0, 1) * turned(1, 2) - turned(0, 2) * turned(1, 1);
}

void add_norms(Registry& r) {
  r.add("aten.linalg_vector_norm",
        [](const Call& c) -> Results { return norm(converted(c), c["ord"].real(), axes_of(c)); });
  r.add("aten.norm",
        [](const Call& c) -> Results { return norm(converted(c), c["p"].real_or(2), axes_of(c)); });
  r.add("aten.dist", [](const Call& c) -> Results {
    const Val difference = widen(cast(c[0].math(c.dtype()) - c[1].math(c.dtype()), c.dtype()));
    return norm(difference, c["p"].real(), axes_between(0, difference.rank()));
  });
  r.add("aten.renorm", renorm);
  r.add("aten._cdist_forward", distances);
  r.add("aten._pdist_forward", distances_within);
}

}  // namespace

std::vector<int> axes_between(int first, int end) {
  std::vector<int> axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::vector<int> all_axes_but(const Val& x, int axis) {
  std::vector<int> axes = axes_between(0, x.rank());
  std::erase(axes, axis);
  return axes;
}

Val norm(const Val& x, double p, const std::vector<int>& axes) {
  const Val size = abs(x);
  if (p == HUGE_VAL) return maximum(x.builder->reduce(ScalarOp::Max, size, axes), 0);
  if (p == -HUGE_VAL) return x.builder->reduce(ScalarOp::Min, size, axes);
  if (p == 0) return sum(cast(ne(x, 0), x.dtype()), axes);
  if (p == 1 || count(x, axes) == 1) return sum(size, axes);
  if (p == 2) return sqrt(sum(x * x, axes));
  return pow(sum(pow(size, p), axes), 1 / p);
}

Expr count(const Val& x, const std::vector<int>& axes) {
  Expr n = 1;
  for (const int axis : axes) n *= x.size(axis);
  return n;
}

Val sum(const Val& x, const std::vector<int>& axes) {
  return x.builder->reduce(ScalarOp::Add, x, axes);
}

Val mean(const Val& x, const std::vector<int>& axes) { return sum(x, axes) / count(x, axes); }

void add_reductions(Registry& r) {
  r.add("aten.sum", fold(ScalarOp::Add));
  r.add("aten.prod", fold(ScalarOp::Mul));
  r.add("aten.mean", [](const Call& c) -> Results { return mean(converted(c), axes_of(c)); });
  r.add({"aten.all", "aten._is_all_true"}, truth(ScalarOp::And));
  r.add({"aten.any", "aten._is_any_true"}, truth(ScalarOp::Or));
  add_extremes(r, "min", ScalarOp::Min);
  add_extremes(r, "max", ScalarOp::Max);
  r.add("aten.var.correction", [](const Call& c) -> Results { return moments(c).variance; });
  r.add("aten.std.correction", [](const Call& c) -> Results { return sqrt(moments(c).variance); });
  r.add("aten.var_mean.correction", [](const Call& c) -> Results {
    const Moments m = moments(c);
    return {m.variance, m.mean};
  });
  r.add("aten.std_mean.correction", [](const Call& c) -> Results {
    const Moments m = moments(c);
    return {sqrt(m.variance), m.mean};
  });
  r.add("aten.logsumexp", log_sum_exp);
  add_norms(r);
  r.add("aten.aminmax", [](const Call& c) -> Results {
    const Val x = converted(c);
    return {c.b.reduce(ScalarOp::Min, x, axes_of(c)), c.b.reduce(ScalarOp::Max, x, axes_of(c))};
  });
  r.add("aten.nansum", [](const Call& c) -> Results {
    const Val x = c[0].tensor();
    return sum(widen(cast(where(is_nan(widen(x)), 0, x), c.dtype())), axes_of(c));
  });
  r.add("aten.count_nonzero", [](const Call& c) -> Results {
    return sum(cast(c[0].to(DType::Bool), DType::I64), axes_of(c));
  });
  r.add("aten.trace", [](const Call& c) -> Results {
    return sum(widen(cast(diagonal(c[0].tensor(), 0, 0, 1), c.dtype())), {0});
  });
  r.add("aten.linalg_cross", cross_product);
  r.add("aten.cummin", running_extreme(ScalarOp::Min));
  r.add("aten.cummax", running_extreme(ScalarOp::Max));
  r.add("aten.cumsum", running(ScalarOp::Add));
  r.add("aten.cumprod", running(ScalarOp::Mul));
}

}  // namespace tilefuse::graph
