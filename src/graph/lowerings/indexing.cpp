// Reads at places that other tensors give.

#include "graph/lowerings/lowerings.h"
#include "graph/lowerings/masks.h"
#include "graph/lowerings/selection.h"

namespace tilefuse::graph {
namespace {

Results index(const Call& c) {
  const Val x = c[0].tensor();
  if (const auto masked = MaskIndex::of(c[1])) return masked->read(x, c.result().sizes);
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

}  // namespace

void add_indexing(Registry& r) {
  r.add({"aten.index.Tensor", "aten._unsafe_index.Tensor"}, index);
  r.add("aten.take", take);
  r.add("aten.embedding", embedding);
  r.add("aten.index_select", index_select);
  r.add("aten.gather", gather);
}

}  // namespace tilefuse::graph
