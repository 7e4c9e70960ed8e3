// A row times a matrix uses each element of the matrix once, so it runs at the speed of memory,
// and packing would only add to that.

#include "cpu/memory.h"
#include "cpu/product.h"

namespace tilefuse::cpu {
namespace {

/// How many lines of the matrix are read side by side. Several streams keep more reads in flight.
constexpr int kStreams = 8;
/// Terms that are summed from zero before they join the total, which keeps its error small.
constexpr int64_t kTermsPerLane = 128;

Val sum_of_lanes(Val vector) {
  for (int half = vector.lanes() / 2; half > 0; half /= 2) {
    vector = vector.code().slice(vector, 0, half) + vector.code().slice(vector, half, half);
  }
  return vector;
}

/// Runs `body` on each vector's worth of a range, giving it the position and a way to load.
void for_each_vector(Val begin, Val end, Ty vector,
                     const std::function<void(Val, const std::function<Val(Val)>&, Val)>& body) {
  Code& code = end.code();
  const Val whole = end & -vector.lanes;
  code.loop(begin, whole, vector.lanes,
            [&](Val at) { body(at, [&](Val pointer) { return code.load(vector, pointer); }, {}); });
  code.when(whole < end, [&] {
    const Val mask = first_lanes(end - whole, vector.lanes);
    body(
        whole, [&](Val pointer) { return code.masked_load(pointer, mask, code.zero(vector)); },
        mask);
  });
}

void emit_dot_products(const MatrixProduct& p, Ty vector) {
  Code& code = p.out.code();
  const int bytes = vector.element_bytes();
  const int64_t slab = kTermsPerLane * vector.lanes;
  // Each stream takes a run of neighbouring columns, which are usually one long stretch of memory.
  const Val run = (p.columns + (kStreams - 1)) / kStreams;
  code.loop(code.index(0), run, 1, [&](Val first) {
    Vals columns;
    Vals starts;
    std::vector<Variable> totals;
    for (int i = 0; i < kStreams; ++i) {
      columns.push_back(min(first + run * i, p.columns - 1));
      starts.push_back(p.b.at(columns.back(), 0));
      totals.emplace_back(code.zero(vector));
    }
    code.loop(code.index(0), p.depth, slab, [&](Val begin) {
      std::vector<Variable> sums;
      sums.reserve(kStreams);
      for (int i = 0; i < kStreams; ++i) sums.emplace_back(code.zero(vector));
      for_each_vector(begin, min(begin + slab, p.depth), vector, [&](Val k, const auto& load, Val) {
        const Val left = load(p.a.at(0, k));
        for (int i = 0; i < kStreams; ++i) {
          sums[i].set(mul_add(left, load(code.offset(starts[i], k * bytes)), sums[i].get()));
        }
      });
      for (int i = 0; i < kStreams; ++i) totals[i].set(totals[i].get() + sums[i].get());
    });
    for (int i = 0; i < kStreams; ++i) {
      code.store(sum_of_lanes(totals[i].get()), code.offset(p.out, columns[i] * bytes));
    }
  });
}

void emit_scaled_rows(const MatrixProduct& p, Ty vector) {
  Code& code = p.out.code();
  const auto update = [&](const auto& new_value) {
    for_each_vector(code.index(0), p.columns, vector, [&](Val column, const auto& load, Val mask) {
      const Val at = code.offset(p.out, column * vector.element_bytes());
      store_scratch(new_value(code.load(vector, at), column, load), at, mask);
    });
  };
  const auto add_rows = [&](Val k, int count) {
    Vals scales;
    for (int i = 0; i < count; ++i) {
      scales.push_back(code.splat(code.load(p.a.element, p.a.at(0, k + i)), vector.lanes));
    }
    update([&](Val old, Val column, const auto& load) {
      Val sum = code.zero(vector);
      for (int i = 0; i < count; ++i) sum = mul_add(scales[i], load(p.b.at(column, k + i)), sum);
      return old + sum;
    });
  };
  update([&](Val, Val, const auto&) { return code.zero(vector); });
  const Val whole = p.depth & -kStreams;
  code.loop(code.index(0), whole, kStreams, [&](Val k) { add_rows(k, kStreams); });
  code.loop(whole, p.depth, 1, [&](Val k) { add_rows(k, 1); });
}

}  // namespace

bool emit_row_times_matrix(const MatrixProduct& p) {
  if (p.rows.known() != 1) return false;
  const Ty element = p.a.element;
  const Ty vector =
      element.with_lanes(p.out.code().target().vector_bytes() / element.element_bytes());
  if (!p.b.has_contiguous_lines()) {
    emit_scaled_rows(p, vector);
  } else if (p.a.has_contiguous_lines()) {
    emit_dot_products(p, vector);
  } else {
    return false;
  }
  return true;
}

}  // namespace tilefuse::cpu
