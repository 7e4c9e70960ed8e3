// The ops that give a copy where their namesakes give a view.

#include "graph/lowerings/lowerings.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

Lowering along_axis(const std::function<Results(const Call&, const Val&, int)>& fn) {
  return [fn](const Call& c) {
    const Val x = c[0].tensor();
    return fn(c, x, c[1].axis(x.rank()));
  };
}

Results slice(const Call& c, const Val& x, int axis) {
  const Expr start = c["start"].is_none() ? 0 : from_start(c["start"].size(), x.size(axis));
  const Expr step = c["step"].is_none() ? 1 : c["step"].size();
  return narrow(x, axis, sym::max(start, 0), c.result().sizes[axis], step);
}

Results unfold(const Call& c, const Val& x, int axis) {
  if (x.rank() == 0) return x;
  Val windows = narrow(x, axis, 0, c.result().sizes[axis], c["step"].size());
  windows.view.layout.sizes.push_back(c["size"].size());
  windows.view.layout.strides.push_back(x.layout().strides[axis]);
  return windows;
}

Results unbind(const Call& c, const Val& x, int axis) {
  Results results;
  for (int i = 0; i < c.result_count(); ++i) results.add(select(x, axis, i));
  return results;
}

Results split(const Call& c) {
  const Val x = c[0].tensor();
  const int axis = c["dim"].axis(x.rank());
  Results results;
  Expr start = 0;
  for (int i = 0; i < c.result_count(); ++i) {
    results.add(narrow(x, axis, start, c.result(i).sizes[axis]));
    start += c.result(i).sizes[axis];
  }
  return results;
}

Results as_strided(const Call& c) {
  Val x = c[0].tensor();
  const Layout whole = x.layout();
  const bool placed = !c["storage_offset"].is_none();
  const Expr start = placed ? c["storage_offset"].size() : 0;
  x.view.layout = {whole.dtype, c["size"].sizes(), c["stride"].sizes(), whole.offset + start};
  decline_if((placed && c[0].storage_offset() != 0) || !dense_order(whole) ||
                 !sym::prove_less_equal(x.layout().span(), whole.span()),
             "it may read storage outside its operand");
  return x;
}

// The same memory under other sizes. What is added to it, which eager leaves unwritten, is zeros.
Results resize(const Call& c) {
  const Val x = c[0].tensor();
  const Layout& old = x.layout();
  Layout in_order = contiguous(old.dtype, old.sizes);
  in_order.offset = old.offset;
  decline_if(!same_places(old, in_order) || old.is_empty() || !dense_order(c.result()),
             "its operand is empty or not contiguous");
  const Expr count = c.result().numel();
  const Val flat = c.b.overlay(
      flatten(x), {count}, [](const Exprs& i) { return i; },
      [&](const Exprs& i) { return sym::less(i[0], old.numel()); }, c.b.scalar({0}, x.dtype()));
  Val result = c.b.copy(flat, contiguous(x.dtype(), {count}));
  result.view.layout = c.result();
  return result;
}

Results transposed(const Call& c) {
  const Val x = c[0].tensor();
  if (x.rank() < 2) return x;
  return c["dim0"].is_none() ? transpose(x, 0, 1)
                             : transpose(x, c["dim0"].axis(x.rank()), c["dim1"].axis(x.rank()));
}

}  // namespace

void add_view_copies(Registry& r) {
  using C = const Call&;
  r.add({"aten.alias_copy", "aten.detach_copy", "aten.expand_copy"},
        [](C c) -> Results { return c[0].tensor(); });
  r.add(
      {"aten.view_copy.default", "aten._reshape_copy", "aten.squeeze_copy", "aten.unsqueeze_copy"},
      [](C c) -> Results { return reshape(c[0].tensor(), c.result().sizes); });
  r.add("aten.view_copy.dtype", [](C c) -> Results {
    const Val x = c[0].tensor();
    Val bytes = c.b.copy(x, contiguous(x.dtype(), x.sizes()));
    bytes.view.layout = contiguous(c.dtype(), c.result().sizes);
    return bytes;
  });
  r.add("aten.permute_copy", [](C c) -> Results {
    const Val x = c[0].tensor();
    return permute(x, c["dims"].axes(x.rank()));
  });
  r.add({"aten.t_copy", "aten.transpose_copy"}, transposed);
  r.add("aten.diagonal_copy", [](C c) -> Results {
    const Val x = c[0].tensor();
    return diagonal(x, c["offset"].integer(), c["dim1"].axis(x.rank()), c["dim2"].axis(x.rank()));
  });
  r.add("aten.select_copy", along_axis([](C c, const Val& x, int axis) -> Results {
          return select(x, axis, from_start(c["index"].size(), x.size(axis)));
        }));
  r.add({"aten.slice_copy", "aten.narrow_copy"}, along_axis(slice));
  r.add("aten.unfold_copy", along_axis(unfold));
  r.add("aten.unbind_copy", along_axis(unbind));
  r.add({"aten.split_copy", "aten.split_with_sizes_copy"}, split);
  r.add("aten.as_strided_copy", as_strided);
  r.add({"aten.resize", "aten.resize_as"}, resize);
}

}  // namespace tilefuse::graph
