// Layer, RMS, group, batch and weight normalization, and their backwards.

#include <limits>

#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

/// Lines a weight or a bias up with the tensor that it applies to.
using Placer = std::function<Val(const Val&)>;

Placer per_channel(int rank) {
  return [rank](const Val& x) { return along(x, 1, rank); };
}

Val scale(const Call& c, const Val& x, const Placer& place) {
  return c["weight"].is_none() ? x : x * place(c["weight"].to(x.dtype()));
}

Val scale_and_shift(const Call& c, const Val& x, const Placer& place) {
  const Val scaled = scale(c, x, place);
  return c["bias"].is_none() ? scaled : scaled + place(c["bias"].to(x.dtype()));
}

struct Standardized {
  Val center;
  Val variance;
  Val inverse;  ///< Of the standard deviation.
  Val result;

  Standardized(const Call& c, const Val& x, const std::vector<int>& axes) : center(mean(x, axes)) {
    const Val deviation = x - center;
    variance = mean(deviation * deviation, axes);
    inverse = rsqrt(variance + c["eps"].to(x.dtype()));
    result = deviation * inverse;
  }
};

// The gradient of the input of Standardized, from that of its result.
Val standardized_backward(const Val& grad, const Val& result, const Val& inverse,
                          const std::vector<int>& axes) {
  return (grad - mean(grad, axes) - result * mean(grad * result, axes)) * inverse;
}

/// The axes of a layer's input: those that are normalized, and those before them.
struct LayerAxes {
  std::vector<int> outer;
  std::vector<int> inner;

  LayerAxes(const Call& c, const Val& x) {
    const int first = x.rank() - static_cast<int>(c["normalized_shape"].list().size());
    outer = axes_between(0, first);
    inner = axes_between(first, x.rank());
  }
};

// A saved statistic of `x` over `axes`, whatever shape it was saved in.
Val statistic(const Arg& saved, const Val& x, const std::vector<int>& axes) {
  Exprs sizes = x.sizes();
  for (const int axis : axes) sizes[axis] = 1;
  return cast(reshape(saved.tensor(), sizes), x.dtype());
}

Results layer_norm(const Call& c) {
  const Val x = widen(c[0].tensor());
  const Standardized s(c, x, LayerAxes(c, x).inner);
  return {scale_and_shift(c, s.result, std::identity{}), s.center, s.inverse};
}

Results layer_norm_backward(const Call& c) {
  const Val x = widen(c["input"].tensor());
  const Val grad = c[0].to(x.dtype());
  const LayerAxes axes(c, x);
  const Val inverse = statistic(c["rstd"], x, axes.inner);
  const Val center = statistic(c["mean"], x, axes.inner);
  // Computing this twice costs less than handing it from the rows' kernel to the columns'.
  const auto standardized = [&] { return (x - center) * inverse; };
  return {
      standardized_backward(scale(c, grad, std::identity{}), standardized(), inverse, axes.inner),
      sum(grad * standardized(), axes.outer), sum(grad, axes.outer)};
}

Results rms_norm(const Call& c) {
  const Val x = widen(c[0].tensor());
  const double eps =
      c["eps"].real_or(x.dtype() == DType::F64 ? std::numeric_limits<double>::epsilon()
                                               : std::numeric_limits<float>::epsilon());
  const Val inverse = rsqrt(mean(x * x, LayerAxes(c, x).inner) + eps);
  return {scale(c, x * inverse, std::identity{}), inverse};
}

Results rms_norm_backward(const Call& c) {
  const Val x = widen(c["input"].tensor());
  const Val grad = c[0].to(x.dtype());
  const LayerAxes axes(c, x);
  const Val inverse = statistic(c["rstd"], x, axes.inner);
  const Val scaled = scale(c, grad, std::identity{});
  const Val normalized = x * inverse;
  return {(scaled - normalized * mean(scaled * normalized, axes.inner)) * inverse,
          sum(grad * (x * inverse), axes.outer)};
}

// A view with the channels on `axis` split by group.
Val by_group(const Call& c, const Val& x, int axis = 1) {
  const Expr groups = c["group"].size();
  return split_axis(x, axis, groups, sym::floor_div(x.size(axis), groups));
}

Placer per_grouped_channel(const Call& c, int rank) {
  return [&c, rank](const Val& x) { return by_group(c, along(x, 1, rank - 1)); };
}

Results group_norm(const Call& c) {
  const Val x = widen(by_group(c, c[0].tensor()));
  const Standardized s(c, x, axes_between(2, x.rank()));
  const Val result = scale_and_shift(c, s.result, per_grouped_channel(c, x.rank()));
  return {reshape(result, c.result().sizes), s.center, s.inverse};
}

Results group_norm_backward(const Call& c) {
  const Val x = widen(by_group(c, c["input"].tensor()));
  const Val grad = cast(by_group(c, c[0].tensor()), x.dtype());
  const std::vector<int> group = axes_between(2, x.rank());
  const std::vector<int> plane = axes_between(3, x.rank());
  const Placer place = per_grouped_channel(c, x.rank());
  const Val inverse = statistic(c["rstd"], x, group);
  const Val center = statistic(c["mean"], x, group);

  // All three gradients come from these two, so the planes are summed once.
  const Val total = sum(grad, plane);
  const Val moment = sum(grad * (x - center), plane) * inverse;
  const auto group_mean = [&](const Val& sums) {
    return sum(scale(c, sums, place), {2}) / count(x, group);
  };
  const Val input =
      (scale(c, grad, place) - group_mean(total) - (x - center) * inverse * group_mean(moment)) *
      inverse;
  return {reshape(input, c["input"].tensor().sizes()), flatten(sum(moment, {0})),
          flatten(sum(total, {0}))};
}

Val running_inverse(const Call& c, DType dtype) {
  return 1 / sqrt(c["running_var"].to(dtype) + c["eps"].to(dtype));
}

Results batch_norm_inference(const Call& c) {
  const Val x = widen(c[0].tensor());
  const Placer place = per_channel(x.rank());
  const Val center = c["running_mean"].to(x.dtype());
  const Val inverse = running_inverse(c, x.dtype());
  // The statistics that training saves are empty on some devices, and these on others.
  return {scale_and_shift(c, (x - place(center)) * place(inverse), place), center, inverse};
}

Results batch_norm(const Call& c, bool training) {
  const bool returns_running = c.result_count() > 3;
  if (!training) {
    Results results = batch_norm_inference(c);
    results.add(c["running_mean"].tensor());
    results.add(c["running_var"].tensor());
    return results;
  }
  decline_if(!returns_running && !(c["running_mean"].is_none() && c["running_var"].is_none()),
             "it updates its running statistics in place");
  const Val x = widen(c[0].tensor());
  decline_if(x.layout().is_empty(), "its input is empty");
  const std::vector<int> axes = all_axes_but(x, 1);
  const Placer place = per_channel(x.rank());
  const Standardized s(c, x, axes);
  Results results{scale_and_shift(c, s.result, place), s.center, s.inverse};
  if (returns_running) {
    const double momentum = c["momentum"].real();
    const auto blend = [&](const Arg& running, const Val& latest) {
      return momentum * latest + (1 - momentum) * place(running.to(x.dtype()));
    };
    const Expr n = count(x, axes);
    results.add(blend(c["running_mean"], s.center));
    results.add(blend(c["running_var"], s.variance * n / (n - 1)));
  }
  return results;
}

// These ops have a fourth result, for cuDNN to fill.
Results with_reserve(const Call& c, Results results) {
  results.values.insert(results.values.begin() + 3, c.b.scalar({0}, DType::U8).view);
  return results;
}

Results batch_norm_backward(const Call& c) {
  const Val x = widen(c["input"].tensor());
  const Val grad = c[0].to(x.dtype());
  const std::vector<int> axes = all_axes_but(x, 1);
  const Placer place = per_channel(x.rank());
  const bool training = c["train"].is(1) || c["update"].is(1);
  const Val center = place(c[training ? "save_mean" : "running_mean"].to(x.dtype()));
  // One overload calls the inverse deviation a variance.
  const Arg saved = c["save_invstd"].is_none() ? c["save_var"] : c["save_invstd"];
  const Val inverse = place(training ? saved.to(x.dtype()) : running_inverse(c, x.dtype()));

  const Val total = sum(grad, axes);
  const Val moment = sum(grad * (x - center), axes) * inverse;
  const Expr n = count(x, axes);
  const Val centered = training ? grad - total / n - (x - center) * (moment * inverse / n) : grad;
  return {centered * scale(c, inverse, place), moment, total};
}

Results weight_norm(const Call& c) {
  const Val v = widen(c["v"].tensor());
  const std::vector<int> axes = all_axes_but(v, c["dim"].axis(v.rank()));
  const Val length = norm(v, 2, axes);
  return {v * (statistic(c["g"], v, axes) / length), reshape(length, c.result(1).sizes)};
}

Results weight_norm_backward(const Call& c) {
  const Val v = widen(c["saved_v"].tensor());
  const Val grad = c[0].to(v.dtype());
  const std::vector<int> axes = all_axes_but(v, c["dim"].axis(v.rank()));
  const Val length = statistic(c["saved_norms"], v, axes);
  const Val radial = sum(grad * v, axes) / length;
  return {(grad - v * (radial / length)) * (statistic(c["saved_g"], v, axes) / length),
          reshape(radial, c.result(1).sizes)};
}

}  // namespace

void add_normalization(Registry& r) {
  r.add("aten.native_layer_norm", layer_norm);
  r.add("aten.native_layer_norm_backward", layer_norm_backward);
  r.add("aten._fused_rms_norm", rms_norm);
  r.add("aten._fused_rms_norm_backward", rms_norm_backward);
  r.add("aten.native_group_norm", group_norm);
  r.add("aten.native_group_norm_backward", group_norm_backward);
  r.add("aten._native_batch_norm_legit_no_training", batch_norm_inference);
  r.add({"aten._native_batch_norm_legit_functional", "aten._native_batch_norm_legit.no_stats"},
        [](const Call& c) { return batch_norm(c, c["training"].flag()); });
  r.add("aten._batch_norm_with_update_functional",
        [](const Call& c) { return with_reserve(c, batch_norm(c, true)); });
  r.add("aten._batch_norm_no_update",
        [](const Call& c) { return with_reserve(c, batch_norm_inference(c)); });
  r.add({"aten.native_batch_norm_backward", "aten.batch_norm_backward"}, batch_norm_backward);
  r.add("aten._weight_norm_interface", weight_norm);
  r.add("aten._weight_norm_interface_backward", weight_norm_backward);
}

}  // namespace tilefuse::graph
