#include "fusion/axes.h"

#include <algorithm>

#include "symbolic/analysis.h"

namespace tilefuse::fusion {

std::optional<Rewrite> split_axis_for(const Expr& expr, std::vector<Axis>& axes, int& next_id) {
  struct Split {
    size_t position;
    Expr outer;
    Expr inner;
  };
  std::optional<Split> split;
  sym::for_each_atom(expr, [&](const sym::Atom& atom) {
    const bool divides = atom.is_call(sym::Fn::FloorDiv) || atom.is_call(sym::Fn::Mod);
    if (split || !divides || !atom.has_index || atom.b.has_index()) return;
    const sym::LinearForm form = sym::linear_form(atom.a);
    for (size_t i = 0; i < axes.size() && !split; ++i) {
      const auto inner = sym::divide_exactly(atom.b, form.stride_of(axes[i].index()));
      if (!inner || !sym::prove_less(1, *inner)) continue;
      const auto outer = sym::divide_exactly(axes[i].extent, *inner);
      if (outer && *outer != 1) split = Split{i, *outer, *inner};
    }
  });
  if (!split) return std::nullopt;

  const Axis old = axes[split->position];
  const Axis outer{next_id++, split->outer, old.reduced};
  const Axis inner{next_id++, split->inner, old.reduced};
  axes[split->position] = inner;
  axes.insert(axes.begin() + static_cast<ptrdiff_t>(split->position), outer);
  return [id = old.id, value = outer.index() * inner.extent + inner.index()](const Expr& e) {
    return sym::substitute(e, [&](int i) { return i == id ? std::optional(value) : std::nullopt; });
  };
}

std::optional<std::vector<int>> covering_axes(const Expr& offset, const Expr& count,
                                              const std::vector<Axis>& axes) {
  const sym::LinearForm form = sym::linear_form(offset);
  graph::Layout reached;
  std::vector<int> ids;
  for (const Axis& axis : axes) {
    const Expr stride = form.stride_of(axis.index());
    if (stride == 0) continue;
    ids.push_back(axis.id);
    reached.sizes.push_back(axis.extent);
    reached.strides.push_back(stride);
  }
  const bool covers = form.base == 0 && ids.size() == form.parts.size() &&
                      reached.numel() == count && graph::dense_order(reached);
  return covers ? std::optional(ids) : std::nullopt;
}

int64_t likely_stride(const Expr& offset, const Axis& axis) {
  const Expr moved =
      sym::substitute(offset, [&](int id) { return std::optional<Expr>(id == axis.id ? 1 : 0); });
  return std::abs(moved.hint() - offset.hint());
}

}  // namespace tilefuse::fusion
