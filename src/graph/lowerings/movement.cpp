// Copies that put each element at a place that does not depend on data.

#include <algorithm>

#include "graph/lowerings/lowerings.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

Exprs with(Exprs index, int axis, const Expr& value) {
  index[axis] = value;
  return index;
}

Exprs same(const Exprs& index) { return index; }

Val write(const Val& target, const Val& values) {
  return target.builder->scatter(target, expand(values, target.sizes()), {},
                                 [](const Exprs& i, const Exprs&) { return i; });
}

// `base` with `piece` in place of the elements start, start + step, ... along an axis.
Val replace_slice(const Val& base, const Val& piece, int axis, const Expr& start,
                  const Expr& step) {
  const Expr end = start + piece.size(axis) * step;
  return base.builder->overlay(
      cast(piece, base.dtype()), base.sizes(),
      [&](const Exprs& i) { return with(i, axis, sym::floor_div(i[axis] - start, step)); },
      [&](const Exprs& i) {
        return sym::less_equal(start, i[axis]) * sym::less(i[axis], end) *
               sym::equal(sym::mod(i[axis] - start, step), 0);
      },
      base);
}

Val concatenate(const Call& c, std::vector<Val> pieces, int axis) {
  const Layout layout = c.result();
  std::erase_if(pieces, [](const Val& piece) { return piece.layout().is_empty(); });
  if (pieces.empty()) return c.b.uninitialized(layout);

  // Choosing among the pieces fuses with what follows, but does the work of all at each element.
  constexpr size_t kMostChoices = 4;
  if (pieces.size() > kMostChoices) {
    Val whole = c.b.uninitialized(layout);
    Expr start = 0;
    for (const Val& piece : pieces) {
      whole.view.tensor = write(narrow(whole, axis, start, piece.size(axis)), piece).view.tensor;
      start += piece.size(axis);
    }
    return whole;
  }
  Val result = cast(pieces.back(), layout.dtype);
  for (size_t k = pieces.size() - 1; k-- > 0;) {
    const Expr length = pieces[k].size(axis);
    result = c.b.overlay(
        cast(pieces[k], layout.dtype),
        k == 0 ? layout.sizes : with(layout.sizes, axis, length + result.size(axis)), same,
        [&](const Exprs& i) { return sym::less(i[axis], length); }, result,
        [&](const Exprs& i) { return with(i, axis, i[axis] - length); });
  }
  return result;
}

std::vector<Val> tensors(const Arg& list) {
  std::vector<Val> result;
  for (const Arg& item : list.list()) result.push_back(item.tensor());
  return result;
}

// A position as Python reads it: a negative one counts from the end.
Expr from_start(const Expr& position, const Expr& length) {
  return position + sym::less(position, 0) * length;
}

Results slice_scatter(const Call& c) {
  const Val base = c[0].tensor();
  const int axis = c["dim"].axis(base.rank());
  const Expr start = c["start"].is_none() ? 0 : from_start(c["start"].size(), base.size(axis));
  return replace_slice(base, c[1].tensor(), axis, sym::max(start, 0), c["step"].size());
}

Results select_scatter(const Call& c) {
  const Val base = c[0].tensor();
  const int axis = c["dim"].axis(base.rank());
  const Expr position = from_start(c["index"].size(), base.size(axis));
  return replace_slice(base, unsqueeze(c[1].tensor(), axis), axis, position, 1);
}

Results pad(const Call& c) {
  const Val x = c[0].tensor();
  const Exprs amounts = c["pad"].sizes();
  const auto shifted = [&](Exprs i) {
    for (size_t k = 0; k < amounts.size() / 2; ++k) i[i.size() - 1 - k] += -amounts[2 * k];
    return i;
  };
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

Lowering triangle(bool lower) {
  return [lower](const Call& c) -> Results {
    const Val x = c[0].tensor();
    const Expr diagonal = c["diagonal"].size();
    const auto inside = [&](const Exprs& i) {
      const Expr distance = i[i.size() - 1] - i[i.size() - 2];
      return lower ? sym::less_equal(distance, diagonal) : sym::less_equal(diagonal, distance);
    };
    return c.b.overlay(x, x.sizes(), same, inside, c.b.scalar({0}, x.dtype()));
  };
}

Results flip(const Call& c) {
  const Val x = c[0].tensor();
  if (x.rank() == 0) return x;
  return c.b.reindex(x, x.sizes(), [&](Exprs i) {
    for (const Arg& dim : c["dims"].list()) {
      const int axis = dim.axis(x.rank());
      i[axis] = x.size(axis) - 1 - i[axis];
    }
    return i;
  });
}

Results roll(const Call& c) {
  const std::vector<Arg> dims = c["dims"].list();
  const Exprs shifts = c["shifts"].sizes();
  Val x = c[0].tensor();
  if (dims.empty()) x = reshape(x, {x.layout().numel()});
  for (size_t k = 0; k < shifts.size() && x.rank() > 0; ++k) {
    const int axis = dims.empty() ? 0 : dims[k].axis(x.rank());
    x = c.b.reindex(x, x.sizes(), [&](const Exprs& i) {
      return with(i, axis, sym::mod(i[axis] - shifts[k], x.size(axis)));
    });
  }
  return dims.empty() ? reshape(x, c.result().sizes) : x;
}

Results repeat(const Call& c) {
  const Val x = c[0].tensor();
  return c.b.reindex(x, c.result().sizes, [&](const Exprs& i) {
    Exprs at(i.end() - x.rank(), i.end());
    for (int axis = 0; axis < x.rank(); ++axis) at[axis] = sym::mod(at[axis], x.size(axis));
    return at;
  });
}

}  // namespace

void add_movement(Registry& r) {
  r.add({"aten.clone", "aten._to_copy", "aten.lift_fresh_copy", "aten.alias_copy",
         "aten.expand_copy", "prims.convert_element_type"},
        [](const Call& c) -> Results { return c[0].tensor(); });
  r.add("aten.copy", [](const Call& c) -> Results { return c[1].tensor(); });
  r.add("aten.copy_", [](const Call& c) -> Results { return write(c[0].tensor(), c[1].tensor()); });
  r.add({"aten.view_copy.default", "aten._reshape_copy"},
        [](const Call& c) -> Results { return reshape(c[0].tensor(), c.result().sizes); });

  r.add("aten.cat", [](const Call& c) -> Results {
    return concatenate(c, tensors(c[0]), c["dim"].axis(c.result().rank()));
  });
  r.add("aten.stack", [](const Call& c) -> Results {
    const int axis = c["dim"].axis(c.result().rank());
    std::vector<Val> pieces = tensors(c[0]);
    for (Val& piece : pieces) piece = unsqueeze(piece, axis);
    return concatenate(c, pieces, axis);
  });
  r.add("aten.slice_scatter", slice_scatter);
  r.add("aten.select_scatter", select_scatter);
  r.add("aten.constant_pad_nd", pad);
  r.add("aten.tril", triangle(true));
  r.add("aten.triu", triangle(false));
  r.add("aten.flip", flip);
  r.add("aten.roll", roll);
  r.add("aten.repeat", repeat);
}

}  // namespace tilefuse::graph
