// Reading an image between its pixels.

#include "graph/lowerings/lowerings.h"
#include "graph/lowerings/selection.h"

namespace tilefuse::graph {
namespace {

// In the numbering of grid_sampler's arguments.
enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

/// A pixel along one axis, as a float that may be outside the image, and its share of the result.
struct Neighbour {
  Val position;
  std::optional<Val> weight;
  std::optional<Val> slope;  ///< Of the weight, as the grid's value changes.
};

/// A position, and its derivative with respect to what it was computed from.
struct Moved {
  Val position;
  Val slope;
};

class Sampler {
 public:
  explicit Sampler(const Call& c)
      : image_(c["input"].tensor()),
        sizes_(c["grad_output"].is_none() ? c.result().sizes : c["grad_output"].tensor().sizes()),
        interpolation_(static_cast<Interpolation>(c["interpolation_mode"].integer())),
        outside_(static_cast<Outside>(c["padding_mode"].integer())),
        corners_(c["align_corners"].flag()) {
    decline_if(interpolation_ == Interpolation::Cubic && image_.rank() != 4, "it is cubic in 3-D");
    const Val grid = widen(c["grid"].tensor());
    for (int axis = 2; axis < image_.rank(); ++axis) {
      // The grid gives the last axis first, from -1 to 1.
      const Val unit = unsqueeze(select(grid, grid.rank() - 1, image_.rank() - 1 - axis), 1);
      const Val length = c.b.scalar({image_.size(axis)}, grid.dtype());
      const Val half = (corners_ ? length - 1 : length) / 2;
      const Val position = corners_ ? (unit + 1) * half : (unit + 1) * half - 0.5;
      neighbours_.push_back(neighbours_of({position, half}, length));
    }
  }

  Val sample() const { return interpolate({}, -1); }

  /// The gradient of the grid's values for one spatial axis, which keeps the axis of channels.
  Val grid_gradient(const Val& grad, int axis) const {
    if (interpolation_ == Interpolation::Nearest) {
      return expand(grad.builder->scalar({0}, grad.dtype()), with(sizes_, 1, 1));
    }
    return sum(grad * interpolate({}, axis), {1});
  }

  /// Adds each neighbour's share of `grad` to `total`, as `interpolate` goes through them.
  Val spread(const Call& c, const Val& grad, Val total, const std::vector<Val>& chosen = {}) const {
    if (chosen.size() == neighbours_.size()) {
      const auto [indexers, inside] = locate(chosen);
      return scatter_into(c, total, where(inside, grad, 0), indexers, in_plane, ScalarOp::Add);
    }
    for (const Neighbour& neighbour : neighbours_[chosen.size()]) {
      total = spread(c, neighbour.weight ? grad * *neighbour.weight : grad, total,
                     followed_by(chosen, neighbour.position));
    }
    return total;
  }

 private:
  static std::vector<Val> followed_by(std::vector<Val> positions, const Val& next) {
    positions.push_back(next);
    return positions;
  }

  static Exprs in_plane(const Exprs& i, Exprs found) {
    found.insert(found.begin(), {i[0], i[1]});
    return found;
  }

  // Along the axes that follow those at which `chosen` fixes a position. Along the axis `derived`,
  // if there is one, it takes the derivative.
  Val interpolate(const std::vector<Val>& chosen, int derived) const {
    if (chosen.size() == neighbours_.size()) {
      const auto [indexers, inside] = locate(chosen);
      return where(inside, widen(image_.builder->gather(image_, sizes_, indexers, in_plane)), 0);
    }
    std::optional<Val> total;
    for (const auto& [position, weight, slope] : neighbours_[chosen.size()]) {
      const std::optional<Val>& factor = std::ssize(chosen) == derived ? slope : weight;
      const Val value = interpolate(followed_by(chosen, position), derived);
      const Val term = factor ? value * *factor : value;
      total = total ? *total + term : term;
    }
    return total.value();
  }

  Moved bring_inside(const Moved& given, const Val& length) const {
    if (outside_ == Outside::Zeros) return given;
    auto [position, slope] = given;
    if (outside_ == Outside::Reflection) {
      const double edge = corners_ ? 0 : -0.5;
      const Val period = 2 * (corners_ ? length - 1 : length);
      const Val phase = apply(ScalarOp::Rem, {abs(position - edge), period});
      slope = where(eq(position < edge, phase < period / 2), -slope, slope);
      position = minimum(phase, period - phase) + edge;
    }
    // A NaN goes to the first pixel, as in eager.
    return {where(position > 0, minimum(position, length - 1), 0),
            where((position > 0) & (position < length - 1), slope, 0)};
  }

  std::vector<Neighbour> neighbours_of(const Moved& given, const Val& length) const {
    const Moved moved =
        interpolation_ == Interpolation::Cubic ? given : bring_inside(given, length);
    if (interpolation_ == Interpolation::Nearest) {
      return {{apply(ScalarOp::Round, {moved.position}), {}, {}}};
    }
    const Val before = floor(moved.position);
    const Val t = moved.position - before;
    const Val& slope = moved.slope;
    if (interpolation_ == Interpolation::Linear) {
      return {{before, 1 - t, -slope}, {before + 1, t, slope}};
    }

    // Keys' cubic convolution, as a function of the distance.
    static constexpr double kA = -0.75;
    const auto at = [&](int offset, const Val& d) -> Neighbour {
      const bool near = offset == 0 || offset == 1;
      const Val weight = near ? ((kA + 2) * d - (kA + 3)) * d * d + 1
                              : ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA;
      const Val change =
          near ? (3 * (kA + 2) * d - 2 * (kA + 3)) * d : (3 * kA * d - 10 * kA) * d + 8 * kA;
      return {bring_inside({before + offset, slope}, length).position, weight,
              change * (offset > 0 ? -slope : slope)};
    };
    return {at(-1, t + 1), at(0, t), at(1, 1 - t), at(2, 2 - t)};
  }

  // The indices of a pixel, and whether it is in the image. If it is not, they are any that are.
  std::pair<std::vector<Indexer>, Val> locate(const std::vector<Val>& place) const {
    std::vector<Indexer> indexers;
    Val inside = image_.builder->scalar({1}, DType::Bool);
    for (int axis = 2; axis < image_.rank(); ++axis) {
      const Val& position = place[axis - 2];
      const Val exists = (position >= 0) & (position < image_.size(axis));
      indexers.push_back(indexer(where(exists, position, 0), image_, axis, IndexRule::IndexError));
      inside = inside & exists;
    }
    return {indexers, inside};
  }

  Val image_;
  Exprs sizes_;
  Interpolation interpolation_;
  Outside outside_;
  bool corners_;
  std::vector<std::vector<Neighbour>> neighbours_;  // By spatial axis.
};

Results sample_backward(const Call& c) {
  const Sampler sampler(c);
  const Val grad = widen(c[0].tensor());
  const int axes = grad.rank() - 2;
  const Val which = positions(c["grid"].tensor(), axes + 1);
  Val of_grid = c.b.scalar({0}, grad.dtype());
  for (int axis = 0; axis < axes; ++axis) {
    const Val own = unsqueeze(squeeze(sampler.grid_gradient(grad, axis), {1}), axes + 1);
    of_grid = where(eq(which, axes - 1 - axis), own, of_grid);
  }
  const Val zeros = c.b.copy(c.b.scalar({0}, grad.dtype()),
                             contiguous(grad.dtype(), c["input"].tensor().sizes()));
  return {sampler.spread(c, grad, zeros), of_grid};
}

Results affine_grid(const Call& c) {
  const Val theta = widen(c["theta"].tensor());
  const int axes = c.result().rank() - 2;
  const auto column = [&](int k) {
    Val x = select(theta, 2, k);
    for (int i = 0; i < axes; ++i) x = unsqueeze(x, 1);
    return x;
  };
  Val grid = expand(column(axes), c.result().sizes);
  for (int k = 0; k < axes; ++k) {
    const Expr length = grid.size(axes - k);
    const Expr span = sym::max(c["align_corners"].flag() ? length - 1 : length, 1);
    const Val unit = (2 * positions(grid, axes - k, theta.dtype()) - (length - 1)) / span;
    grid = grid + unit * column(k);
  }
  return grid;
}

}  // namespace

void add_resampling(Registry& r) {
  r.add({"aten.grid_sampler_2d", "aten.grid_sampler_3d"},
        [](const Call& c) -> Results { return Sampler(c).sample(); });
  r.add({"aten.grid_sampler_2d_backward", "aten.grid_sampler_3d_backward"}, sample_backward);
  r.add("aten.affine_grid_generator", affine_grid);
}

}  // namespace tilefuse::graph
