#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

/// From a position along an axis, which may be outside it, and the axis's length.
using Boundary = Expr (*)(const Expr&, const Expr&);

Expr unchanged(const Expr& position, const Expr& /*length*/) { return position; }

Expr replicate(const Expr& position, const Expr& length) {
  return sym::max(sym::min(position, length - 1), 0);
}

Expr reflect(const Expr& position, const Expr& length) {
  const Expr distance = sym::max(position, -position);
  // The last bound changes nothing, but lets the index be proved to be in range.
  return sym::max(sym::min(sym::min(distance, 2 * (length - 1) - distance), length - 1), 0);
}

// From an index of the padded tensor to one of `x`. The amounts start from the last axis.
IndexMap source_of(const Val& x, const Exprs& amounts, Boundary boundary) {
  return [=](Exprs i) {
    for (size_t k = 0; k < amounts.size() / 2; ++k) {
      const size_t axis = i.size() - 1 - k;
      i[axis] = boundary(i[axis] - amounts[2 * k], x.sizes()[axis]);
    }
    return i;
  };
}

Results pad_with_constant(const Call& c) {
  const Val x = c[0].tensor();
  const Exprs amounts = c["pad"].sizes();
  const IndexMap shifted = source_of(x, amounts, unchanged);
  const auto inside = [&](const Exprs& i) {
    const Exprs at = shifted(i);
    Expr condition = 1;
    for (size_t axis = at.size() - amounts.size() / 2; axis < at.size(); ++axis) {
      condition *= sym::less_equal(0, at[axis]) * sym::less(at[axis], x.sizes()[axis]);
    }
    return condition;
  };
  return c.b.overlay(x, c.result().sizes, shifted, inside, c["value"].to(c.dtype()));
}

void add_boundary(Registry& r, const std::string& name, Boundary boundary) {
  r.add(name, [boundary](const Call& c) -> Results {
    const Val x = c[0].tensor();
    return c.b.reindex(x, c.result().sizes, source_of(x, c["padding"].sizes(), boundary));
  });
  r.add(name + "_backward", [boundary](const Call& c) -> Results {
    const Val total = zeros_like_result(c, math_type(c.dtype()));
    const IndexMap source = source_of(total, c["padding"].sizes(), boundary);
    return scatter_into(
        c, total, c[0].tensor(), {}, [&](const Exprs& i, const Exprs&) { return source(i); },
        ScalarOp::Add);
  });
}

}  // namespace

void add_padding(Registry& r) {
  r.add("aten.constant_pad_nd", pad_with_constant);
  for (const std::string rank : {"1d", "2d", "3d"}) {
    add_boundary(r, "aten.reflection_pad" + rank, reflect);
    add_boundary(r, "aten.replication_pad" + rank, replicate);
  }
}

}  // namespace tilefuse::graph
