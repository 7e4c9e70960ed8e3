// Matmul, convolution and attention in terms of loops and the simplest Matmul, for a package.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/lowerings/library.h"
#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

// Up to this many taps, a filter that reads one channel is written out term by term.
constexpr int64_t kMostWrittenTaps = 81;

// On a CPU the result has the math type, since only that has generated matmuls.
Val product(const Val& a, const Val& b) {
  const int last = a.rank() - 1;
  if (a.layout().is_empty() || b.layout().is_empty()) {
    const Val zero = a.builder->scalar(Scalar{0}, math_type(a.dtype()));
    return expand(zero, with(a.sizes(), last, b.size(last)));
  }
  if (!is_float(a.dtype())) {
    return squeeze(sum(unsqueeze(a, last + 1) * unsqueeze(b, last - 1), {last}), {last});
  }
  return a.device().is_cpu() ? matmul(widen(a), widen(b)) : matmul(a, b);
}

// As in BLAS, what is scaled by 0 is ignored, NaN and all.
Val scale_and_add(const Call& c, const Val& products) {
  const DType dtype = math_type(c.dtype());
  const Val zero = c.b.scalar(Scalar{0}, dtype);
  const auto scaled = [&](const Val& x, const Arg& factor) {
    return factor.is(0) ? zero : factor.is(1) ? cast(x, dtype) : cast(x, dtype) * factor.to(dtype);
  };
  return scaled(products, c["alpha"]) + scaled(c[0].tensor(), c["beta"]);
}

// Widened on any device, so that it is rounded only once the addend is in.
Val exact_product(const Arg& a, const Val& b) { return product(widen(a.tensor()), widen(b)); }

Val column(const Arg& vector) { return unsqueeze(vector.tensor(), 1); }

Exprs joined(std::initializer_list<Exprs> parts) {
  Exprs all;
  for (const Exprs& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Exprs from(const Exprs& values, int first) { return {values.begin() + first, values.end()}; }

class Convolution {
 public:
  explicit Convolution(const Call& c)
      : c_(c),
        image_(c[0].tensor()),
        filter_(c[1].tensor()),
        rank_(image_.rank() - 2),
        groups_(c["groups"].size()),
        taps_(from(filter_.sizes(), 2)),
        stride_(by_axis("stride")),
        padding_(by_axis("padding")),
        dilation_(by_axis("dilation")) {
    const Exprs sizes = c.result().sizes;
    batch_ = sizes[0];
    channels_ = sym::floor_div(image_.size(1), groups_);
    filters_ = sym::floor_div(sizes[1], groups_);
    places_ = from(sizes, 2);
  }

  Val result() const {
    const auto taps = sym::product(taps_).constant();
    Val sums = c_["transposed"].flag()                               ? transposed()
               : channels_ == 1 && taps && *taps <= kMostWrittenTaps ? by_terms(*taps)
                                                                     : by_patches();
    if (c_["bias"].is_none()) return sums;
    return widen(sums) + along(c_["bias"].math(c_.dtype()), 1, rank_ + 2);
  }

 private:
  Exprs by_axis(std::string_view name) const {
    Exprs values = c_[name].sizes();
    values.resize(rank_, values.back());
    return values;
  }

  /// From [groups, filters, batch, places...] to the result's axes.
  Val ungrouped(const Val& sums) const {
    return transpose(reshape(sums, joined({{groups_ * filters_, batch_}, places_})), 0, 1);
  }

  /// The image under one tap, with zeros for padding. `locate` gives the item, the channel, the
  /// taps and the places.
  Val under_filter(const Exprs& sizes, const IndexMap& locate) const {
    const IndexMap at = [&](const Exprs& i) {
      const Exprs parts = locate(i);
      Exprs index{parts[0], parts[1]};
      for (int axis = 0; axis < rank_; ++axis) {
        index.push_back(parts[2 + rank_ + axis] * stride_[axis] +
                        parts[2 + axis] * dilation_[axis] - padding_[axis]);
      }
      return index;
    };
    const auto inside = [&](const Exprs& i) {
      const Exprs index = at(i);
      Expr condition = 1;
      for (int axis = 2; axis < index.size(); ++axis) {
        if (padding_[axis - 2] == 0) continue;
        condition *= sym::less_equal(0, index[axis]) * sym::less(index[axis], image_.size(axis));
      }
      return condition;
    };
    return c_.b.overlay(image_, sizes, at, inside, c_.b.scalar(Scalar{0}, image_.dtype()));
  }

  Val by_terms(int64_t count) const {
    std::optional<Val> total;
    for (int64_t number = 0; number < count; ++number) {
      Exprs tap(rank_);
      Val weights = filter_;
      for (int64_t axis = rank_ - 1, rest = number; axis >= 0; --axis) {
        tap[axis] = sym::mod(rest, taps_[axis]);
        rest /= *taps_[axis].constant();
        weights = narrow(weights, 2 + axis, tap[axis], 1);
      }
      const Val pixels = under_filter(c_.result().sizes, [&](const Exprs& i) {
        return joined({{i[0], sym::floor_div(i[1], filters_)}, tap, from(i, 2)});
      });
      const Val term = widen(pixels) * widen(transpose(weights, 0, 1));
      total = total ? *total + term : term;
    }
    return *total;
  }

  Val by_patches() const {
    const Val patches =
        under_filter(joined({{groups_ * channels_}, taps_, {batch_}, places_}), [&](Exprs i) {
          std::rotate(i.begin(), i.begin() + 1 + rank_, i.begin() + 2 + rank_);
          return i;
        });
    const Expr depth = channels_ * sym::product(taps_);
    return ungrouped(product(reshape(filter_, {groups_, filters_, depth}),
                             reshape(patches, {groups_, depth, batch_ * sym::product(places_)})));
  }

  // Each pixel times each tap, and then for each place the sum of those that land on it.
  Val transposed() const {
    const Exprs pixels = from(image_.sizes(), 2);
    const Val weights = reshape(filter_, {groups_, channels_, filters_ * sym::product(taps_)});
    const Val inputs =
        reshape(transpose(image_, 0, 1), {groups_, channels_, batch_ * sym::product(pixels)});
    const Exprs outer = joined({{groups_ * filters_}, taps_, {batch_}});
    const Val terms =
        reshape(product(widen(transpose(weights, 1, 2)), widen(inputs)), joined({outer, pixels}));

    const auto distance = [&](const Exprs& i, int axis) {
      return i[outer.size() + axis] + padding_[axis] - i[1 + axis] * dilation_[axis];
    };
    const auto at = [&](const Exprs& i) {
      Exprs index = i;
      for (int axis = 0; axis < rank_; ++axis) {
        index[outer.size() + axis] = sym::floor_div(distance(i, axis), stride_[axis]);
      }
      return index;
    };
    const auto lands = [&](const Exprs& i) {
      Expr condition = 1;
      for (int axis = 0; axis < rank_; ++axis) {
        const Expr reach = distance(i, axis);
        condition *= sym::equal(sym::mod(reach, stride_[axis]), 0) * sym::less_equal(0, reach) *
                     sym::less(reach, pixels[axis] * stride_[axis]);
      }
      return condition;
    };
    const Val landed = c_.b.overlay(terms, joined({outer, places_}), at, lands,
                                    c_.b.scalar(Scalar{0}, terms.dtype()));
    const std::vector<int> tap_axes = axes_between(1, 1 + rank_);
    return transpose(squeeze(sum(landed, tap_axes), tap_axes), 0, 1);
  }

  const Call& c_;
  Val image_;
  Val filter_;
  int rank_;
  Expr groups_;
  Exprs taps_;
  Exprs stride_;
  Exprs padding_;
  Exprs dilation_;
  Expr batch_;
  Expr channels_;  // These two are per group.
  Expr filters_;
  Exprs places_;
};

Results attention(const Call& c) {
  decline_if(!c["dropout_p"].is(0), "it has dropout");
  decline_if(c["return_debug_mask"].is(1), "it returns its probabilities");
  const Val query = widen(c[0].tensor());
  const Val key = widen(c[1].tensor());
  const Val value = widen(c[2].tensor());
  decline_if(query.rank() != 4 || key.size(0) != query.size(0) || key.size(1) != value.size(1),
             "its operands are broadcast");
  const Exprs sizes = with(query.sizes(), 3, key.size(2));
  // The queries of all heads that share a key make one matrix.
  const Expr matrices = key.size(0) * key.size(1);
  const Expr rows = sym::floor_div(query.size(1), key.size(1)) * query.size(2);
  const auto batched = [&](const Val& x, const Expr& length) {
    return reshape(x, {matrices, length, x.size(3)});
  };

  const DType dtype = query.dtype();
  const Val scale =
      c["scale"].is_none() ? rsqrt(c.b.scalar(Scalar{query.size(3)}, dtype)) : c["scale"].to(dtype);
  Val scores =
      reshape(product(batched(query, rows), transpose(batched(key, key.size(2)), 1, 2)), sizes) *
      scale;
  for (const char* mask : {"attn_mask", "attn_bias"}) {
    if (c[mask].is_none()) continue;
    decline_if(!is_float(c[mask].tensor().dtype()), "its mask is not of floats");
    scores = scores + c[mask].to(dtype);
  }
  if (c["is_causal"].flag()) {
    // Only this one lines the last query up with the last key.
    const bool from_end = c.op().name == "aten._scaled_dot_product_flash_attention.default";
    const Val reach = positions(scores, 2) + (from_end ? sizes[3] - sizes[2] : Expr(0));
    scores = where(positions(scores, 3) <= reach, scores, -HUGE_VAL);
  }

  // A query that sees no key gives zeros.
  const Val top = c.b.reduce(ScalarOp::Max, scores, {3});
  const Val is_blind = eq(top, -HUGE_VAL);
  const Val shift = where(is_blind, 0, top);
  const Val powers = exp(scores - shift);
  const Val total = where(is_blind, 1, sum(powers, {3}));
  const Val weighted = product(batched(powers / total, rows), batched(value, key.size(2)));

  Results results(reshape(weighted, with(sizes, 3, value.size(3))));
  for (int i = 1; i < c.result_count(); ++i) {
    if (!std::holds_alternative<source::TensorType>(c.result_type(i))) {
      results.values.emplace_back();
    } else if (i == 1 && c.result(i).numel() == total.layout().numel()) {
      results.add(reshape(shift + log(total), c.result(i).sizes));
    } else {
      results.add(c.b.uninitialized(c.result(i)));  // Only a backward pass would read it.
    }
  }
  return results;
}

Registry make_registry() {
  Registry r;
  r.add({"aten.mm.default", "aten.bmm.default", "aten._int_mm.default"},
        [](const Call& c) -> Results { return product(c[0].to(c.dtype()), c[1].to(c.dtype())); });
  r.add({"aten.addmm.default", "aten.baddbmm.default"}, [](const Call& c) -> Results {
    return scale_and_add(c, exact_product(c[1], c[2].tensor()));
  });
  r.add("aten.addbmm.default", [](const Call& c) -> Results {
    return scale_and_add(c, squeeze(sum(exact_product(c[1], c[2].tensor()), {0}), {0}));
  });
  r.add("aten.mv.default",
        [](const Call& c) -> Results { return product(c[0].tensor(), column(c[1])); });
  r.add("aten.addmv.default", [](const Call& c) -> Results {
    return scale_and_add(c, squeeze(exact_product(c[1], column(c[2])), {1}));
  });
  r.add({"aten.dot.default", "aten.vdot.default"}, [](const Call& c) -> Results {
    return sum(widen(c[0].tensor()) * widen(c[1].tensor()), {0});
  });
  r.add({"aten.convolution.default", "aten._convolution.default"},
        [](const Call& c) -> Results { return Convolution(c).result(); });
  r.add({"aten._scaled_dot_product_flash_attention_for_cpu.default",
         "aten._scaled_dot_product_flash_attention.default",
         "aten._scaled_dot_product_efficient_attention.default",
         "aten._scaled_dot_product_cudnn_attention.default"},
        attention);
  return r;
}

}  // namespace

const Registry& plain_lowerings() {
  static const Registry all = make_registry();
  return all;
}

}  // namespace tilefuse::graph
