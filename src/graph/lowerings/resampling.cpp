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
};

class Sampler {
 public:
  explicit Sampler(const Call& c)
      : image_(c["input"].tensor()),
        sizes_(c.result().sizes),
        interpolation_(static_cast<Interpolation>(c["interpolation_mode"].integer())),
        outside_(static_cast<Outside>(c["padding_mode"].integer())),
        corners_(c["align_corners"].flag()) {
    decline_if(interpolation_ == Interpolation::Cubic && image_.rank() != 4, "it is cubic in 3-D");
    const Val grid = widen(c["grid"].tensor());
    for (int axis = 2; axis < image_.rank(); ++axis) {
      // The grid gives the last axis first, from -1 to 1.
      const Val unit = unsqueeze(select(grid, grid.rank() - 1, image_.rank() - 1 - axis), 1);
      const Val length = c.b.scalar({image_.size(axis)}, grid.dtype());
      const Val position =
          corners_ ? (unit + 1) * ((length - 1) / 2) : (unit + 1) * (length / 2) - 0.5;
      neighbours_.push_back(neighbours_of(position, length));
    }
  }

  /// Interpolates along the axes that follow those at which `chosen` fixes a position.
  Val sample(const std::vector<Val>& chosen = {}) const {
    if (chosen.size() == neighbours_.size()) return pixel(chosen);
    std::optional<Val> total;
    for (const auto& [position, weight] : neighbours_[chosen.size()]) {
      std::vector<Val> more = chosen;
      more.push_back(position);
      const Val term = weight ? sample(more) * *weight : sample(more);
      total = total ? *total + term : term;
    }
    return total.value();
  }

 private:
  Val bring_inside(Val position, const Val& length) const {
    if (outside_ == Outside::Zeros) return position;
    if (outside_ == Outside::Reflection) {
      const double edge = corners_ ? 0 : -0.5;
      const Val period = 2 * (corners_ ? length - 1 : length);
      const Val phase = apply(ScalarOp::Rem, {abs(position - edge), period});
      position = minimum(phase, period - phase) + edge;
    }
    // A NaN goes to the first pixel, as in eager.
    return where(position > 0, minimum(position, length - 1), 0);
  }

  std::vector<Neighbour> neighbours_of(const Val& given, const Val& length) const {
    const Val position =
        interpolation_ == Interpolation::Cubic ? given : bring_inside(given, length);
    if (interpolation_ == Interpolation::Nearest) return {{apply(ScalarOp::Round, {position}), {}}};
    const Val before = floor(position);
    const Val t = position - before;
    if (interpolation_ == Interpolation::Linear) return {{before, 1 - t}, {before + 1, t}};

    // Keys' cubic convolution, as a function of the distance.
    static constexpr double kA = -0.75;
    const auto near = [](const Val& d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
    const auto far = [](const Val& d) { return ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA; };
    const auto at = [&](int offset) { return bring_inside(before + offset, length); };
    return {{at(-1), far(t + 1)}, {at(0), near(t)}, {at(1), near(1 - t)}, {at(2), far(2 - t)}};
  }

  // 0 outside the image.
  Val pixel(const std::vector<Val>& place) const {
    Builder& b = *image_.builder;
    std::vector<Indexer> indexers;
    Val inside = b.scalar({1}, DType::Bool);
    for (int axis = 2; axis < image_.rank(); ++axis) {
      const Val& position = place[axis - 2];
      const Val exists = (position >= 0) & (position < image_.size(axis));
      indexers.push_back(indexer(where(exists, position, 0), image_, axis, IndexRule::IndexError));
      inside = inside & exists;
    }
    const auto at = [](const Exprs& i, Exprs found) {
      found.insert(found.begin(), {i[0], i[1]});
      return found;
    };
    return where(inside, widen(b.gather(image_, sizes_, indexers, at)), 0);
  }

  Val image_;
  Exprs sizes_;
  Interpolation interpolation_;
  Outside outside_;
  bool corners_;
  std::vector<std::vector<Neighbour>> neighbours_;  // By spatial axis.
};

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
  r.add("aten.affine_grid_generator", affine_grid);
}

}  // namespace tilefuse::graph
