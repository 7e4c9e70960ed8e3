#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/lowerings/lowerings.h"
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

Results vector_norm(const Call& c) {
  const Val x = abs(converted(c));
  const std::vector<int> axes = axes_of(c);
  const double p = c["ord"].real();
  if (std::isinf(p)) return c.b.reduce(p > 0 ? ScalarOp::Max : ScalarOp::Min, x, axes);
  if (p == 0) return sum(cast(ne(x, 0), x.dtype()), axes);
  if (p == 1 || count(x, axes) == 1) return sum(x, axes);
  if (p == 2) return sqrt(sum(x * x, axes));
  return apply(ScalarOp::Pow, {sum(apply(ScalarOp::Pow, {x, p}), axes), 1 / p});
}

}  // namespace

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
  r.add("aten.all", truth(ScalarOp::And));
  r.add("aten.any", truth(ScalarOp::Or));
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
  r.add("aten.linalg_vector_norm", vector_norm);
  r.add("aten.cumsum", running(ScalarOp::Add));
  r.add("aten.cumprod", running(ScalarOp::Mul));
}

}  // namespace tilefuse::graph
