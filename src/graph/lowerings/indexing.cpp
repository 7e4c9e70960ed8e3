// Reads at places that other tensors give.

#include "graph/lowerings/lowerings.h"
#include "graph/lowerings/selection.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

Results index(const Call& c) {
  const Val x = c[0].tensor();
  const Selection selection = select_by(x, c[1]);
  return c.b.gather(x, selection.sizes, selection.indexers, selection.at);
}

Results embedding(const Call& c) {
  const Val weight = c["weight"].tensor();
  const Val ids = c["indices"].tensor();
  return c.b.gather(weight, c.result().sizes,
                    {indexer(unsqueeze(ids, ids.rank()), weight, 0, IndexRule::IndexError)},
                    [](const Exprs& i, const Exprs& found) { return Exprs{found[0], i.back()}; });
}

Results index_select(const Call& c) {
  const Val x = at_least_1d(c[0].tensor());
  const int axis = c["dim"].axis(x.rank());
  const Val index = at_least_1d(c["index"].tensor());
  Exprs sizes = x.sizes();
  sizes[axis] = index.size(0);
  return c.b.gather(x, sizes,
                    {indexer(along(index, axis, x.rank()), x, axis, IndexRule::IndexError)},
                    replacing(axis));
}

Results gather(const Call& c) {
  const Val x = at_least_1d(c[0].tensor());
  const int axis = c["dim"].axis(x.rank());
  const Val index = at_least_1d(c["index"].tensor());
  if (index.layout().is_empty()) return c.b.uninitialized(c.result());
  return c.b.gather(x, index.sizes(), {indexer(index, x, axis, IndexRule::RuntimeError)},
                    replacing(axis));
}

Results take(const Call& c) {
  const Val x = flatten(c[0].tensor());
  const Val index = c["index"].tensor();
  return c.b.gather(x, index.sizes(), {indexer(index, x, 0, IndexRule::Wraps)},
                    [](const Exprs&, const Exprs& found) { return found; });
}

// For each element of a flat mask, how many before it are set.
Val set_before(const Val& mask) {
  const Val ones = cast(mask, DType::I64);
  return mask.builder->scan(ScalarOp::Add, ones, 0) - ones;
}

Results masked_scatter(const Call& c) {
  const Exprs sizes = c.result().sizes;
  const Val mask = expand(c["mask"].to(DType::Bool), sizes);
  const Val source = flatten(c["source"].tensor());
  const Val index = where(mask, reshape(set_before(flatten(mask)), sizes), 0);
  Indexer place = indexer(index, source, 0, IndexRule::RuntimeError);
  place.lookup.message = "masked_scatter: the mask has more ones than the source has elements";
  // A mask of zeros needs no source at all.
  decline_if(!sym::prove_less(0, source.size(0)), "its source may be empty");
  const Val taken =
      c.b.gather(source, sizes, {place}, [](const Exprs&, const Exprs& found) { return found; });
  return where(mask, taken, c[0].tensor());
}

// The gradients under the mask, packed, and then zeros.
Results masked_scatter_backward(const Call& c) {
  const Exprs sizes = broadcast_sizes(c[0].tensor().sizes(), c["mask"].tensor().sizes());
  const Val mask = flatten(expand(c["mask"].to(DType::Bool), sizes));
  const Expr length = c.result().numel();
  // The others go to one spare element at the end, so no collision matters.
  const Val packed = c.b.copy(c.b.scalar({0}, c.dtype()), contiguous(c.dtype(), {length + 1}));
  const Indexer place =
      indexer(where(mask, set_before(mask), length), packed, 0, IndexRule::IndexError);
  const Val filled =
      c.b.scatter(packed, flatten(expand(c[0].tensor(), sizes)), {place}, replacing(0));
  return reshape(narrow(filled, 0, 0, length), c.result().sizes);
}

}  // namespace

void add_indexing(Registry& r) {
  r.add({"aten.index.Tensor", "aten._unsafe_index.Tensor"}, index);
  r.add("aten.take", take);
  r.add("aten.masked_scatter", masked_scatter);
  r.add("aten.masked_scatter_backward", masked_scatter_backward);
  r.add("aten.embedding", embedding);
  r.add("aten.index_select", index_select);
  r.add("aten.gather", gather);
}

}  // namespace tilefuse::graph
