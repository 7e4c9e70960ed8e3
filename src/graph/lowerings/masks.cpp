// Packing the elements that a mask selects, and unpacking them.

#include "graph/lowerings/masks.h"

#include <algorithm>

#include "graph/lowerings/lowerings.h"
#include "graph/lowerings/selection.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

// For each element of a mask, how many before it in row-major order are set.
Val set_before(const Val& mask) {
  const Val ones = cast(flatten(mask), DType::I64);
  return reshape(running_count(ones) - ones, mask.sizes());
}

Val count_set(const Val& mask) {
  const std::vector<int> axes = axes_between(0, mask.rank());
  return squeeze(sum(cast(mask, DType::I64), axes), axes);
}

// The first `length` of the values under the mask, and then `rest`.
Val pack(const Val& values, const Val& mask, const Expr& length, const Val& rest) {
  Builder& b = *values.builder;
  // The others go to one spare element at the end, so no collision matters.
  const Val packed = b.copy(rest, contiguous(values.dtype(), {length + 1}));
  const Val place = where(mask, minimum(set_before(mask), length), length);
  const Val filled = b.scatter(packed, expand(values, mask.sizes()),
                               {indexer(place, packed, 0, IndexRule::IndexError)},
                               [](const Exprs&, const Exprs& found) { return found; });
  return narrow(filled, 0, 0, length);
}

// For each axis of the mask, a vector of the positions of its first `length` set elements.
std::vector<Val> coordinates(const Val& mask, const Expr& length) {
  Builder& b = *mask.builder;
  const Val places = b.generate(mask.sizes(), DType::I64,
                                [&](const Exprs& i) { return sym::flatten(i, mask.sizes()); });
  Val rest = pack(places, mask, length, b.scalar({0}, DType::I64));
  std::vector<Val> found(mask.rank());
  for (int axis = mask.rank(); axis-- > 0;) {
    const Expr extent = sym::max(mask.size(axis), 1);
    found[axis] = axis == 0 ? rest : apply(ScalarOp::Rem, {rest, extent});
    rest = rest / extent;
  }
  return found;
}

Val as_columns(const Call& c, std::vector<Val> vectors) {
  for (Val& vector : vectors) vector = unsqueeze(vector, 1);
  return concatenate(c, vectors, 1);
}

Results nonzero(const Call& c) {
  const Val mask = c[0].to(DType::Bool);
  const Expr length = c.result().sizes[0];
  read_size(count_set(mask), length);
  return as_columns(c, coordinates(mask, length));
}

Results nonzero_static(const Call& c) {
  const Val mask = c[0].to(DType::Bool);
  const Expr length = c.result().sizes[0];
  std::vector<Val> found = coordinates(mask, length);
  for (Val& each : found) {
    each = where(positions(each, 0) < count_set(mask), each, c["fill_value"].size());
  }
  return as_columns(c, found);
}

Results masked_select(const Call& c) {
  const Val x = c[0].tensor();
  const Val mask =
      expand(c["mask"].to(DType::Bool), broadcast_sizes(x.sizes(), c["mask"].tensor().sizes()));
  const Expr length = c.result().sizes[0];
  read_size(count_set(mask), length);
  return pack(x, mask, length, c.b.scalar({0}, x.dtype()));
}

// `x`, with a zero after its elements along an axis. That one exists even if they do not.
Val with_spare(const Val& x, int axis) {
  if (sym::prove_less(0, x.size(axis))) return x;
  return x.builder->overlay(
      x, with(x.sizes(), axis, x.size(axis) + 1), [](const Exprs& i) { return i; },
      [&](const Exprs& i) { return sym::less(i[axis], x.size(axis)); },
      x.builder->scalar({0}, x.dtype()));
}

Results masked_scatter(const Call& c) {
  const Exprs sizes = c.result().sizes;
  const Val mask = expand(c["mask"].to(DType::Bool), sizes);
  const Val given = flatten(c["source"].tensor());
  const Val source = with_spare(given, 0);
  const Val before = set_before(mask);
  const Val index = where(mask, where(before < given.size(0), before, -1), 0);
  Indexer place = indexer(index, source, 0, IndexRule::RuntimeError);
  place.lookup.message = "masked_scatter: the mask has more ones than the source has elements";
  const Val taken =
      c.b.gather(source, sizes, {place}, [](const Exprs&, const Exprs& found) { return found; });
  return where(mask, taken, c[0].tensor());
}

Results masked_scatter_backward(const Call& c) {
  const Val grad = c[0].tensor();
  const Val mask =
      expand(c["mask"].to(DType::Bool), broadcast_sizes(grad.sizes(), c["mask"].tensor().sizes()));
  const Val packed = pack(grad, mask, c.result().numel(), c.b.scalar({0}, c.dtype()));
  return reshape(packed, c.result().sizes);
}

}  // namespace

// One scan is the work of one thread, or of one block on a GPU. So a long one is done in rows.
Val running_count(const Val& x) {
  constexpr int64_t kRow = 4096;
  Builder& b = *x.builder;
  const Expr& length = x.size(0);
  if (length.hint() <= 4 * kRow) return b.scan(ScalarOp::Add, x, 0);
  const auto place = [](const Exprs& i) { return i[0] * kRow + i[1]; };
  const Val rows = b.overlay(
      x, {sym::ceil_div(length, kRow), kRow}, [&](const Exprs& i) { return Exprs{place(i)}; },
      [&](const Exprs& i) { return sym::less(place(i), length); }, b.scalar({0}, x.dtype()));
  const Val totals = sum(rows, {1});
  const Val counts = b.scan(ScalarOp::Add, rows, 1) + (b.scan(ScalarOp::Add, totals, 0) - totals);
  return narrow(flatten(counts), 0, 0, length);
}

void read_size(const Val& value, const Expr& size) {
  value.builder->add_node({ReadScalar{}, {value.view}, {Scalar{size}}});
}

std::optional<MaskIndex> MaskIndex::of(const Arg& indices) {
  std::vector<Arg> items = indices.list();
  while (!items.empty() && items.back().is_none()) items.pop_back();
  if (items.empty() || !std::all_of(items.begin(), items.end() - 1, std::mem_fn(&Arg::is_none))) {
    return std::nullopt;
  }
  const Val mask = items.back().tensor();
  if (mask.dtype() != DType::Bool || mask.rank() == 0) return std::nullopt;
  return MaskIndex{mask, static_cast<int>(items.size() - 1)};
}

Val MaskIndex::read(const Val& x, const Exprs& sizes) const {
  read_size(count_set(mask), sizes[axis]);
  std::vector<Indexer> indexers;
  for (const Val& positions : coordinates(mask, sizes[axis])) {
    const int indexed = axis + static_cast<int>(indexers.size());
    indexers.push_back({along(positions, axis, static_cast<int>(sizes.size())), {x.size(indexed)}});
  }
  return x.builder->gather(x, sizes, indexers, [&](Exprs i, const Exprs& found) {
    i.insert(i.erase(i.begin() + axis), found.begin(), found.end());
    return i;
  });
}

// Each element looks up its own value, so the mask's count never has to reach the host.
Val MaskIndex::write(const Val& x, Val values, bool accumulates) const {
  const int rank = x.rank() - mask.rank() + 1;
  while (values.rank() > rank) values = squeeze(values, {0});
  while (values.rank() < rank) values = unsqueeze(values, 0);
  const auto lined_up = [&](Val y) {
    for (int k = axis + 1; k < rank; ++k) y = unsqueeze(y, y.rank());
    return y;
  };
  const Expr given = values.size(axis);
  if (given == 1) {
    for (int k = 1; k < mask.rank(); ++k) values = unsqueeze(values, axis);
  } else {
    const Val count = count_set(mask);
    const Val fits = eq(count, given) | x.builder->scalar({sym::equal(given, 1)}, DType::Bool);
    const Val row = where(fits, minimum(set_before(mask), sym::max(given - 1, 0)), -1);
    const Val source = with_spare(values, axis);
    const Lookup lookup{source.size(axis), false,
                        "shape mismatch: the mask does not select as many as there are values"};
    values = x.builder->gather(source, x.sizes(), {{lined_up(row), lookup}},
                               [&](Exprs i, const Exprs& found) {
                                 i.erase(i.begin() + axis + 1, i.begin() + axis + mask.rank());
                                 for (int k = 0; k < rank; ++k)
                                   i[k] *= sym::less(1, source.size(k));
                                 return with(i, axis, found[0]);
                               });
  }
  if (accumulates) values = cast(widen(x) + widen(values), x.dtype());
  return where(lined_up(mask), values, x);
}

void add_masks(Registry& r) {
  r.add("aten.nonzero", nonzero);
  r.add("aten.nonzero_static", nonzero_static);
  r.add("aten.masked_select", masked_select);
  r.add("aten.masked_scatter", masked_scatter);
  r.add("aten.masked_scatter_backward", masked_scatter_backward);
}

}  // namespace tilefuse::graph
