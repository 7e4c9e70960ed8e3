// Finding values among others.

#include <algorithm>
#include <bit>

#include "graph/lowerings/comparison.h"
#include "graph/lowerings/lowerings.h"
#include "graph/lowerings/selection.h"

namespace tilefuse::graph {
namespace {

// Where each value would go along the last axis of `sorted`, which has one row or one for each row
// of values. It probes the places that eager probes, so a NaN ends up where it does there.
Val search(const Val& sorted, const Val& values, bool after_equals) {
  Builder& b = *values.builder;
  const int last = sorted.rank() - 1;
  const auto length = sorted.size(last).constant();
  decline_if(!length, "the length of the sorted sequence is not known while compiling");
  const LookupMap at = [&](const Exprs& i, const Exprs& found) {
    return last == 0 ? found : with(i, last, found[0]);
  };
  Val low = b.scalar({0}, DType::I64);
  Val high = b.scalar({*length}, DType::I64);
  for (int steps = std::bit_width(static_cast<uint64_t>(*length)); steps > 0; --steps) {
    const Val middle = apply(ScalarOp::ShiftRight, {low + high, 1});
    const Indexer place =
        indexer(minimum(middle, *length - 1), sorted, last, IndexRule::IndexError);
    const Val probe = widen(b.gather(sorted, values.sizes(), {place}, at));
    const Val goes_left = after_equals ? probe > values : probe >= values;
    low = where(goes_left, low, minimum(middle + 1, high));
    high = where(goes_left, middle, high);
  }
  return low;
}

Lowering search_in(std::string_view sequence) {
  return [sequence](const Call& c) -> Results {
    decline_if(!c["sorter"].is_none(), "it has a sorter");
    const DType dtype = compared_type(c, c[sequence], c["self"]);
    const bool right = c["right"].flag() || (!c["side"].is_none() && c["side"].text() == "right");
    return search(c[sequence].to(dtype), widen(c["self"].to(dtype)), right);
  };
}

Results is_in(const Call& c) {
  const DType dtype = compared_type(c, c[0], c[1]);
  const Val x = widen(c[0].to(dtype));
  const Val candidates = flatten(widen(c[1].to(dtype)));
  // Eager sorts a long list, rather than compare every pair.
  constexpr int64_t kMostCandidates = 1024;
  decline_if(std::min(x.layout().numel().hint(), candidates.size(0).hint()) > kMostCandidates,
             "both of its tensors are large");
  const Val found = c.b.reduce(ScalarOp::Or, eq(unsqueeze(x, x.rank()), candidates), {x.rank()});
  return c["invert"].flag() ? !found : found;
}

// A one marks where each run but the first begins, and a running sum numbers the runs.
Results repeat_interleave(const Call& c) {
  const Expr length = c.result().sizes[0];
  const Val given = at_least_1d(c[0].to(DType::I64));
  decline_if(given.layout().is_empty() || length == 0, "it is empty");
  const Val repeats = checked(given, given >= 0, "repeats can not be negative");
  const Val sums = running_count(repeats);
  if (c["output_size"].is_none()) read_size(squeeze(sum(repeats, {0}), {0}), length);
  const Val ends = checked(sums, eq(select(sums, 0, sums.size(0) - 1), length),
                           "output_size is not the sum of the repeats");
  const Val none = c.b.copy(c.b.scalar({0}, DType::I64), contiguous(DType::I64, {length + 1}));
  const Val marks =
      scatter_into(c, none, expand(c.b.scalar({1}, DType::I64), ends.sizes()),
                   {indexer(ends, none, 0, IndexRule::RuntimeError)}, replacing(0), ScalarOp::Add);
  return running_count(narrow(marks, 0, 0, length));
}

}  // namespace

void add_search(Registry& r) {
  r.add("aten.searchsorted", search_in("sorted_sequence"));
  r.add("aten.bucketize", search_in("boundaries"));
  r.add("aten.isin", is_in);
  r.add("aten.repeat_interleave.Tensor", repeat_interleave);
}

}  // namespace tilefuse::graph
