// Resizing an image with a filter that widens as the image shrinks, and its backward.

#include "graph/lowerings/lowerings.h"
#include "graph/lowerings/selection.h"

namespace tilefuse::graph {
namespace {

struct Filter {
  int radius;
  Val (*weight)(const Val& distance);
};

Val triangle(const Val& d) { return maximum(1 - d, 0); }

// Keys' cubic, with a = -0.5.
Val cubic(const Val& d) {
  return where(d < 1, (1.5 * d - 2.5) * d * d + 1,
               where(d < 2, (((d - 5) * d + 8) * d - 4) * -0.5, 0));
}

/// Along one axis of an image: for each pixel of the result, those that it is made of, and their
/// weights. Both line up with the result, and have one more axis at the end.
struct Taps {
  Val places;
  Val weights;
};

Taps taps_of(const Call& c, const Filter& filter, int axis, const Expr& from, const Expr& to) {
  const DType dtype = math_type(c.dtype());
  const bool corners = c["align_corners"].flag();
  const double given = corners ? 0 : c[axis == 2 ? "scales_h" : "scales_w"].real_or(0);
  const auto ratio = [](const Expr& a, const Expr& b) {
    return sym::apply(sym::Fn::RealDiv, sym::apply(sym::Fn::ToReal, a),
                      sym::apply(sym::Fn::ToReal, b));
  };
  const Expr step = corners     ? ratio((from - 1) * sym::less(1, to), sym::max(to - 1, 1))
                    : given > 0 ? sym::real(1 / given)
                                : ratio(from, to);
  Val scale = c.b.scalar({step, Scalar::Type::Real}, dtype);
  // On a CPU, eager's forward pass leaves an axis alone whose length stays the same.
  if (c.device().is_cpu() && c["input_size"].is_none()) {
    scale = where(c.b.scalar({sym::equal(from, to)}, DType::Bool), 1, scale);
  }

  const Expr reach = sym::apply(sym::Fn::RealMul, step, sym::real(filter.radius));
  const Expr count = 2 * sym::max(sym::apply(sym::Fn::RealCeil, reach), filter.radius) + 1;
  const Exprs sizes = with({1, 1, 1, 1, count}, axis, to);
  const Val grid = expand(scale, sizes);
  const Val stretch = maximum(scale, 1);
  const Val center = scale * (positions(grid, axis, dtype) + 0.5);
  const Val first = maximum(floor(center - filter.radius * stretch + 0.5), 0);
  const Val end = minimum(floor(center + filter.radius * stretch + 0.5), from);
  const Val place = first + positions(grid, 4, dtype);
  const Val weight = where(place < end, filter.weight(abs((place - center + 0.5) / stretch)), 0);
  const Val total = sum(weight, {4});
  return {where(place < end, place, -1), weight / where(eq(total, 0), 1, total)};
}

Indexer indexer_of(const Taps& taps, const Val& image, int axis) {
  return indexer(maximum(taps.places, 0), image, axis, IndexRule::IndexError);
}

// A tap that does not exist adds nothing, even to an infinity.
Val weighted(const Taps& taps, const Val& x) { return where(taps.places < 0, 0, x * taps.weights); }

LookupMap pixel_along(int axis) {
  return [axis](Exprs i, const Exprs& found) {
    i.pop_back();
    return with(i, axis, found[0]);
  };
}

Results resize(const Call& c, const Filter& filter) {
  decline_if(!is_float(c.dtype()), "eager uses fixed-point weights for integers");
  Val x = widen(c[0].tensor());
  for (const int axis : {3, 2}) {
    const Taps taps = taps_of(c, filter, axis, x.size(axis), c.result().sizes[axis]);
    Exprs sizes = with(x.sizes(), axis, c.result().sizes[axis]);
    sizes.push_back(taps.places.size(4));
    const Val pixels = c.b.gather(x, sizes, {indexer_of(taps, x, axis)}, pixel_along(axis));
    x = squeeze(sum(weighted(taps, pixels), {4}), {4});
  }
  return x;
}

Results resize_backward(const Call& c, const Filter& filter) {
  Val grad = widen(c[0].tensor());
  for (const int axis : {2, 3}) {
    const Expr from = c.result().sizes[axis];
    const Taps taps = taps_of(c, filter, axis, from, grad.size(axis));
    const Val zeros = c.b.copy(c.b.scalar({0}, grad.dtype()),
                               contiguous(grad.dtype(), with(grad.sizes(), axis, from)));
    grad = scatter_into(c, zeros, weighted(taps, unsqueeze(grad, 4)),
                        {indexer_of(taps, zeros, axis)}, pixel_along(axis), ScalarOp::Add);
  }
  return grad;
}

}  // namespace

void add_antialiasing(Registry& r) {
  const auto add = [&](const std::string& name, const Filter& filter) {
    r.add(name + ".default", [=](const Call& c) { return resize(c, filter); });
    r.add(name + "_backward.default", [=](const Call& c) { return resize_backward(c, filter); });
  };
  add("aten._upsample_bilinear2d_aa", {1, triangle});
  add("aten._upsample_bicubic2d_aa", {2, cubic});
}

}  // namespace tilefuse::graph
