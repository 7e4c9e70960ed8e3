// Ops on windows that slide along a tensor's last axes, and their backwards. On a GPU every one is
// a gather, so none needs atomics.

#include <algorithm>
#include <limits>

#include "graph/lowerings/lowerings.h"
#include "graph/lowerings/selection.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

/// The windows along one axis. Window o holds every `dilation`th position from begin(o) to end(o).
struct Slide {
  int axis = 0;
  Expr length;  ///< Of the axis.
  Expr count;   ///< Of windows.
  Expr taps;    ///< The most positions in one.
  /// Whether they share the axis out evenly. If so, the members that follow are unused.
  bool adaptive = false;
  Expr stride = 1;
  Expr padding = 0;
  Expr dilation = 1;

  Expr reach() const { return (taps - 1) * dilation + 1; }
  Expr begin(const Expr& o) const {
    return adaptive ? sym::floor_div(o * length, count) : o * stride - padding;
  }
  Expr end(const Expr& o) const {
    return adaptive ? sym::ceil_div((o + 1) * length, count) : begin(o) + reach();
  }
  /// The last window that begins at or before a position, whether or not it exists.
  Expr last_at(const Expr& position) const {
    return adaptive ? sym::ceil_div((position + 1) * count, length) - 1
                    : sym::floor_div(position + padding, stride);
  }
  /// The most windows that span one position.
  Expr overlaps() const {
    return adaptive ? sym::ceil_div(count, length) + 1 : sym::ceil_div(reach(), stride);
  }
};

using Slides = std::vector<Slide>;

// Item k of a list that may give one value for all axes.
Expr item(const Arg& list, int k) {
  const Exprs values = list.sizes();
  return values.size() == 1 ? values[0] : values[k];
}

// The windows that the call describes, along the last `axes` axes.
Slides slides_of(const Call& c, const Exprs& input, const Exprs& output, int axes) {
  Slides slides;
  for (int k = 0; k < axes; ++k) {
    const int axis = static_cast<int>(input.size()) - axes + k;
    Slide slide{axis, input[axis], output[axis], 0};
    if (!c["kernel_size"].is_none()) {
      slide.taps = item(c["kernel_size"], k);
      slide.stride = c["stride"].list().empty() ? slide.taps : item(c["stride"], k);
      slide.padding = item(c["padding"], k);
      if (!c["dilation"].is_none()) slide.dilation = item(c["dilation"], k);
    } else {
      decline_if(slide.count == 0 || slide.length == 0, "it has no windows");
      slide.adaptive = sym::mod(slide.length, slide.count) != 0;
      slide.taps = sym::ceil_div(slide.length, slide.count) + (slide.adaptive ? 1 : 0);
      slide.stride = slide.taps;
    }
    slides.push_back(slide);
  }
  return slides;
}

Expr in_range(const Expr& position, const Expr& length) {
  return sym::less_equal(0, position) * sym::less(position, length);
}

/// A tensor with the sizes that it is given. In their index it finds that of the result, and with
/// the IndexMap it finds which step of the fold it is.
using Term = std::function<Val(const Exprs& sizes, const IndexMap& step)>;

// Folds one term for each point of a box. A few are better written out than looped over.
Val fold_steps(ScalarOp op, const Exprs& sizes, const Exprs& box, const Term& term) {
  constexpr int64_t kMostWrittenOut = 9;
  const int rank = static_cast<int>(sizes.size());
  const auto steps = sym::product(box).constant();
  if (steps && *steps > 0 && *steps <= kMostWrittenOut) {
    const auto at = [&](int64_t step) {
      return term(sizes, [&](const Exprs&) { return sym::unflatten(step, box); });
    };
    Val total = at(0);
    for (int64_t step = 1; step < *steps; ++step) total = apply(op, {total, at(step)});
    return total;
  }
  Exprs domain = sizes;
  domain.insert(domain.end(), box.begin(), box.end());
  const Val terms = term(domain, [&](const Exprs& i) { return Exprs(i.begin() + rank, i.end()); });
  const std::vector<int> axes = axes_between(rank, terms.rank());
  return squeeze(terms.builder->reduce(op, terms, axes), axes);
}

/// One step of a fold over windows: where it reads, and whether it reads at all.
struct Tap {
  Exprs sizes;
  IndexMap at;
  IndexFunction valid;

  Val read(const Val& x, const Scalar& otherwise) const {
    return x.builder->overlay(x, sizes, at, valid, x.builder->scalar(otherwise, x.dtype()));
  }
  /// `x`, which has the sizes of the fold's result, lined up with what the tap reads.
  Val beside(Val x) const {
    while (x.rank() < sizes.size()) x = unsqueeze(x, x.rank());
    return x;
  }
};

using TapTerm = std::function<Val(const Tap&)>;
/// For one axis: from the result's position and the step, the position to read and its validity.
using Locator = std::function<std::pair<Expr, Expr>(const Slide&, const Expr&, const Expr&)>;

Val fold_taps(ScalarOp op, const Exprs& sizes, const Slides& slides, const Exprs& box,
              const Locator& locate, const TapTerm& term) {
  return fold_steps(op, sizes, box, [&](const Exprs& domain, const IndexMap& step) {
    const auto place = [&](const Exprs& i) {
      Exprs at(i.begin(), i.begin() + std::ssize(sizes));
      Expr valid = 1;
      const Exprs steps = step(i);
      for (size_t k = 0; k < slides.size(); ++k) {
        const auto [position, exists] = locate(slides[k], i[slides[k].axis], steps[k]);
        at[slides[k].axis] = position;
        valid *= exists;
      }
      return std::pair(at, valid);
    };
    return term({domain, [&](const Exprs& i) { return place(i).first; },
                 [&](const Exprs& i) { return place(i).second; }});
  });
}

// For each window, folds over its positions.
Val over_windows(ScalarOp op, const Exprs& sizes, const Slides& slides, const TapTerm& term) {
  Exprs box;
  for (const Slide& slide : slides) box.push_back(slide.taps);
  const Locator locate = [](const Slide& slide, const Expr& o, const Expr& step) {
    const Expr position = slide.begin(o) + step * slide.dilation;
    return std::pair(position, slide.adaptive ? sym::less(position, slide.end(o))
                                              : in_range(position, slide.length));
  };
  return fold_taps(op, sizes, slides, box, locate, term);
}

// For each position, sums over the windows that span it.
Val over_spanning_windows(const Exprs& sizes, const Slides& slides, const TapTerm& term) {
  Exprs box;
  for (const Slide& slide : slides) box.push_back(slide.overlaps());
  const Locator locate = [](const Slide& slide, const Expr& position, const Expr& step) {
    const Expr o = slide.last_at(position) - step;
    return std::pair(o, in_range(o, slide.count) * sym::less(position, slide.end(o)));
  };
  return fold_taps(ScalarOp::Add, sizes, slides, box, locate, term);
}

// What an average divides by.
Expr divisor(const Call& c, const Slides& slides, const Exprs& window) {
  if (!c["divisor_override"].is_none()) return c["divisor_override"].size();
  const bool counts_padding = !c["count_include_pad"].is(0);
  Expr size = 1;
  for (const Slide& slide : slides) {
    const Expr begin = slide.begin(window[slide.axis]);
    const Expr end = slide.end(window[slide.axis]);
    const Expr margin = counts_padding ? slide.padding : 0;
    // Only in ceil_mode can a window reach past the padding.
    const bool whole = slide.adaptive || (!c["ceil_mode"].is(1) && margin == slide.padding);
    size *= whole ? end - begin : sym::min(end, slide.length + margin) - sym::max(begin, -margin);
  }
  return size;
}

Val divide_by_size(const Call& c, const Slides& slides, const Val& x) {
  return x /
         c.b.generate(x.sizes(), x.dtype(), [&](const Exprs& i) { return divisor(c, slides, i); });
}

Results average_pool(const Call& c, int axes) {
  const Val x = widen(c[0].tensor());
  const Slides slides = slides_of(c, x.sizes(), c.result().sizes, axes);
  return divide_by_size(c, slides,
                        over_windows(ScalarOp::Add, c.result().sizes, slides,
                                     [&](const Tap& tap) { return tap.read(x, {0}); }));
}

Results average_pool_backward(const Call& c, int axes) {
  const Val grad = widen(c[0].tensor());
  const Slides slides = slides_of(c, c.result().sizes, grad.sizes(), axes);
  const Val shares = divide_by_size(c, slides, grad);
  return over_spanning_windows(c.result().sizes, slides,
                               [&](const Tap& tap) { return tap.read(shares, {0}); });
}

// A maximum's index counts positions along the pooled axes only.
Expr place_in_plane(const Slides& slides, const Exprs& index) {
  Expr place = 0;
  for (const Slide& slide : slides) place = place * slide.length + index[slide.axis];
  return place;
}

Results max_pool(const Call& c, int axes) {
  const Val x = widen(c[0].tensor());
  const Exprs sizes = c.result().sizes;
  const Slides slides = slides_of(c, x.sizes(), sizes, axes);
  const Scalar lowest = identity_of(ScalarOp::Max, x.dtype());
  const Val best = over_windows(ScalarOp::Max, sizes, slides,
                                [&](const Tap& tap) { return tap.read(x, lowest); });

  // Eager keeps the last NaN, or else the first maximum. A NaN's place is complemented.
  const bool is_small =
      place_in_plane(slides, x.sizes()).range().hi <= std::numeric_limits<int32_t>::max();
  const DType index = is_small ? DType::I32 : DType::I64;
  const Val key = over_windows(ScalarOp::Min, sizes, slides, [&](const Tap& tap) {
    const Val value = tap.read(x, lowest);
    const Val place = c.b.generate(
        tap.sizes, index, [&](const Exprs& i) { return place_in_plane(slides, tap.at(i)); });
    const Val wins = c.b.generate(tap.sizes, DType::Bool, tap.valid) & eq(value, tap.beside(best));
    return where(is_nan(value), place ^ -1,
                 where(wins, place, identity_of(ScalarOp::Min, index).value));
  });
  return {best, where(key < 0, key ^ -1, key)};
}

// Adds each window's gradient at the place of its maximum.
Val scatter_to_maxima(const Call& c, int axes) {
  const Exprs sizes = c.result().sizes;
  const int first = c.result().rank() - axes;
  Exprs planes(sizes.begin(), sizes.begin() + first);
  planes.push_back(sym::product({sizes.begin() + first, sizes.end()}));
  std::vector<int> order = likely_order(c.result());
  std::erase_if(order, [&](int axis) { return axis > first; });
  const DType dtype = math_type(c.dtype());
  const Val zeros = c.b.copy(c.b.scalar({0}, dtype), dense(dtype, planes, order));
  const auto in_plane = [&](Exprs i, const Exprs& found) {
    i.resize(first);
    i.push_back(found[0]);
    return i;
  };
  Val total = scatter_into(c, zeros, c[0].tensor(),
                           {indexer(c["indices"].tensor(), zeros, first, IndexRule::IndexError)},
                           in_plane, ScalarOp::Add);
  for (int axis = first; axis + 1 < sizes.size(); ++axis) {
    total =
        split_axis(total, axis, sizes[axis], sym::product({sizes.begin() + axis + 1, sizes.end()}));
  }
  return total;
}

Results max_pool_backward(const Call& c, int axes) {
  const Val grad = c[0].tensor();
  const Exprs sizes = c.result().sizes;
  const Slides slides = slides_of(c, sizes, grad.sizes(), axes);
  // Where windows overlap, a CPU does less by going through them than through the positions. A
  // dilated window may lie wholly in the padding, and then has no valid index.
  const auto overlaps = [](const Slide& slide) { return slide.overlaps() != 1; };
  const auto is_solid = [](const Slide& slide) { return slide.dilation == 1; };
  if (c.device().is_cpu() && std::ranges::any_of(slides, overlaps) &&
      std::ranges::all_of(slides, is_solid) && !c.result().is_empty()) {
    return scatter_to_maxima(c, axes);
  }
  const Val place =
      c.b.generate(sizes, DType::I64, [&](const Exprs& i) { return place_in_plane(slides, i); });
  return over_spanning_windows(sizes, slides, [&](const Tap& tap) {
    const Val chosen = eq(tap.read(c["indices"].tensor(), {-1}), tap.beside(place));
    return where(chosen, widen(tap.read(grad, {0})), 0);
  });
}

Results unfold_backward(const Call& c) {
  const Val grad = widen(c[0].tensor());
  const Exprs sizes = c.result().sizes;
  decline_if(sizes.empty() || c["size"].size() == 0, "its input has no windows");
  const int axis = c["dim"].axis(c.result().rank());
  const Slide slide{axis, sizes[axis], grad.size(axis), c["size"].size(), false, c["step"].size()};
  return over_spanning_windows(sizes, {slide}, [&](Tap tap) {
    tap.at = [&, window = tap.at](const Exprs& i) {
      Exprs at = window(i);
      at.push_back(i[axis] - slide.begin(at[axis]));
      return at;
    };
    return tap.read(grad, {0});
  });
}

// The windows of im2col and col2im over an image, whose counts neither op is told.
Slides patches_of(const Call& c, const Exprs& image) {
  Slides slides = slides_of(c, image, image, 2);
  for (Slide& slide : slides) {
    slide.count =
        sym::floor_div(slide.length + 2 * slide.padding - slide.reach(), slide.stride) + 1;
  }
  return slides;
}

Results image_to_columns(const Call& c) {
  const Val x = c[0].tensor();
  const Slides slides = patches_of(c, x.sizes());
  Exprs sizes(x.sizes().begin(), x.sizes().end() - 2);
  sizes.insert(sizes.end(), {slides[0].taps, slides[1].taps, slides[0].count, slides[1].count});
  const auto at = [&](Exprs i) {
    for (const Slide& slide : slides) {
      i[slide.axis] = slide.begin(i[slide.axis + 2]) + i[slide.axis] * slide.dilation;
    }
    i.resize(x.rank());
    return i;
  };
  const auto inside = [&](const Exprs& i) {
    Expr valid = 1;
    for (const Slide& slide : slides) valid *= in_range(at(i)[slide.axis], slide.length);
    return valid;
  };
  return reshape(c.b.overlay(x, sizes, at, inside, c.b.scalar({0}, x.dtype())), c.result().sizes);
}

Results columns_to_image(const Call& c) {
  const Val columns = widen(c[0].tensor());
  const Exprs sizes = c.result().sizes;
  const Slides slides = patches_of(c, sizes);
  return over_spanning_windows(sizes, slides, [&](const Tap& tap) {
    const auto distance = [&](const Slide& slide, const Exprs& i) {
      return i[slide.axis] - slide.begin(tap.at(i)[slide.axis]);
    };
    const auto at = [&](const Exprs& i) {
      Exprs index(i.begin(), i.begin() + slides[0].axis);
      Expr column = 0;
      for (const Slide& slide : slides) {
        index.back() =
            index.back() * slide.taps + sym::floor_div(distance(slide, i), slide.dilation);
        column = column * slide.count + tap.at(i)[slide.axis];
      }
      index.push_back(column);
      return index;
    };
    const auto on_tap = [&](const Exprs& i) {
      Expr valid = tap.valid(i);
      for (const Slide& slide : slides)
        valid *= sym::equal(sym::mod(distance(slide, i), slide.dilation), 0);
      return valid;
    };
    return Tap{tap.sizes, at, on_tap}.read(columns, {0});
  });
}

}  // namespace

void add_pooling(Registry& r) {
  for (const int axes : {2, 3}) {
    const auto add = [&](std::initializer_list<std::string_view> names, auto lowering) {
      r.add(names, [=](const Call& c) { return lowering(c, axes); });
    };
    const std::string pool = "pool" + std::to_string(axes) + "d";
    add({"aten.avg_" + pool, "aten._adaptive_avg_" + pool}, average_pool);
    add({"aten.avg_" + pool + "_backward", "aten._adaptive_avg_" + pool + "_backward"},
        average_pool_backward);
    add({"aten.max_" + pool + "_with_indices", "aten.adaptive_max_" + pool}, max_pool);
    add({"aten.max_" + pool + "_with_indices_backward", "aten.adaptive_max_" + pool + "_backward"},
        max_pool_backward);
  }
  r.add("aten.unfold_backward", unfold_backward);
  r.add("aten.im2col", image_to_columns);
  r.add("aten.col2im", columns_to_image);
}

}  // namespace tilefuse::graph
