// Reads and writes at places that other tensors give.

#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

Val at_least_1d(const Val& x) { return x.rank() == 0 ? unsqueeze(x, 0) : x; }

Indexer indexer(const Val& indices, const Val& x, int axis, bool wraps) {
  decline_if(x.size(axis) == 0, "it indexes an empty axis");
  return {indices, {x.size(axis), wraps}};
}

// Lookup 0 takes the place of one axis.
LookupMap replacing(int axis) {
  return [axis](Exprs i, const Exprs& found) {
    i[axis] = found[0];
    return i;
  };
}

/// What `x[indices]` selects, by NumPy's rules: the broadcast shape of the index tensors takes the
/// place of the axes that they index, or comes first if those axes are not adjacent.
struct Selection {
  Exprs sizes;
  std::vector<Indexer> indexers;
  LookupMap at;
};

Selection select(const Val& x, const Arg& indices) {
  Selection result;
  std::vector<int> indexed;
  std::vector<int> kept;
  Exprs shape;
  const std::vector<Arg> items = indices.list();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis >= items.size() || items[axis].is_none()) {
      kept.push_back(axis);
      continue;
    }
    const Val index = items[axis].tensor();
    decline_if(!is_signed_int(index.dtype()), "it indexes with a mask");
    indexed.push_back(axis);
    result.indexers.push_back(indexer(index, x, axis, true));
    shape = broadcast_sizes(shape, index.sizes());
  }
  decline_if(indexed.empty(), "it has no index tensor");
  const bool adjacent = indexed.back() - indexed.front() + 1 == indexed.size();
  const int before = adjacent ? indexed.front() : 0;

  for (const int axis : kept) result.sizes.push_back(x.size(axis));
  result.sizes.insert(result.sizes.begin() + before, shape.begin(), shape.end());
  for (Indexer& each : result.indexers) {
    for (size_t k = before; k < kept.size(); ++k) {
      each.indices = unsqueeze(each.indices, each.indices.rank());
    }
  }
  result.at = [=, width = shape.size()](const Exprs& i, const Exprs& found) {
    Exprs at(indexed.size() + kept.size());
    for (size_t k = 0; k < indexed.size(); ++k) at[indexed[k]] = found[k];
    for (size_t k = 0; k < kept.size(); ++k) at[kept[k]] = i[k < before ? k : k + width];
    return at;
  };
  return result;
}

Results index(const Call& c) {
  const Val x = c[0].tensor();
  const Selection selection = select(x, c[1]);
  return c.b.gather(x, selection.sizes, selection.indexers, selection.at);
}

Results index_put(const Call& c) {
  const Val x = c[0].tensor();
  Val values = c["values"].to(x.dtype());
  decline_if(c["accumulate"].flag(), "it accumulates");
  const std::vector<Arg> items = c[1].list();
  if (items.size() == 1 && items[0].tensor().dtype() == DType::Bool && values.rank() == 0) {
    Val mask = items[0].tensor();
    while (mask.rank() < x.rank()) mask = unsqueeze(mask, mask.rank());
    return where(mask, values, x);
  }
  const Selection selection = select(x, c[1]);
  while (values.rank() > selection.sizes.size()) values = squeeze(values, {0});
  return c.b.scatter(c.b.copy(x, c.result()), expand(values, selection.sizes), selection.indexers,
                     selection.at);
}

Results embedding(const Call& c) {
  const Val weight = c["weight"].tensor();
  const Val ids = c["indices"].tensor();
  return c.b.gather(weight, c.result().sizes,
                    {indexer(unsqueeze(ids, ids.rank()), weight, 0, false)},
                    [](const Exprs& i, const Exprs& found) { return Exprs{found[0], i.back()}; });
}

Results index_select(const Call& c) {
  const Val x = at_least_1d(c[0].tensor());
  const int axis = c["dim"].axis(x.rank());
  const Val index = at_least_1d(c["index"].tensor());
  Exprs sizes = x.sizes();
  sizes[axis] = index.size(0);
  return c.b.gather(x, sizes, {indexer(along(index, axis, x.rank()), x, axis, false)},
                    replacing(axis));
}

Results gather(const Call& c) {
  const Val x = at_least_1d(c[0].tensor());
  const int axis = c["dim"].axis(x.rank());
  const Val index = at_least_1d(c["index"].tensor());
  if (index.layout().is_empty()) return c.b.uninitialized(c.result());
  return c.b.gather(x, index.sizes(), {indexer(index, x, axis, false)}, replacing(axis));
}

}  // namespace

void add_indexing(Registry& r) {
  r.add({"aten.index.Tensor", "aten._unsafe_index.Tensor"}, index);
  r.add({"aten.index_put", "aten._unsafe_index_put"}, index_put);
  r.add("aten.embedding", embedding);
  r.add("aten.index_select", index_select);
  r.add("aten.gather", gather);
}

}  // namespace tilefuse::graph
