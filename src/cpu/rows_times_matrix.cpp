// A few rows times a matrix do little with each element of the matrix, so they run at the speed of
// memory, and packing would only add to that.

#include <algorithm>

#include "cpu/memory.h"
#include "cpu/product.h"

namespace tilefuse::cpu {
namespace {

/// How many lines of the matrix are read side by side. Several streams keep more reads in flight.
constexpr int kStreams = 8;
constexpr int kMostRows = 4;
constexpr int kPrefetchBytes = 512;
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

std::vector<Variable> zeros(Code& code, Ty vector, int count) {
  std::vector<Variable> sums;
  sums.reserve(count);
  for (int i = 0; i < count; ++i) sums.emplace_back(code.zero(vector));
  return sums;
}

void emit_dot_products(const MatrixProduct& p, int rows, Ty vector) {
  Code& code = p.out.code();
  const int bytes = vector.element_bytes();
  const int64_t slab = kTermsPerLane * vector.lanes;
  // Registers hold the sums, a vector of each stream and one of a row.
  const int streams = std::min(kStreams, (code.target().vector_registers() - 1) / (rows + 1));
  // Each stream takes a run of neighbouring columns, which are usually one long stretch of memory.
  const Val run = (p.columns + (streams - 1)) / streams;
  code.loop(code.index(0), run, 1, [&](Val first) {
    Vals columns;
    Vals starts;
    for (int i = 0; i < streams; ++i) {
      columns.push_back(min(first + run * i, p.columns - 1));
      starts.push_back(p.b.at(columns.back(), 0));
    }
    const std::vector<Variable> totals = zeros(code, vector, rows * streams);
    code.loop(code.index(0), p.depth, slab, [&](Val begin) {
      const std::vector<Variable> sums = zeros(code, vector, rows * streams);
      for_each_vector(begin, min(begin + slab, p.depth), vector, [&](Val k, const auto& load, Val) {
        Vals right;
        for (const Val start : starts) right.push_back(load(code.offset(start, k * bytes)));
        // With one row, the processor runs far enough ahead by itself.
        for (int i = 0; rows > 1 && i < streams; ++i) {
          code.prefetch(code.offset(starts[i], k * bytes + kPrefetchBytes));
        }
        for (int row = 0; row < rows; ++row) {
          const Val left = load(p.a.at(row, k));
          for (int i = 0; i < streams; ++i) {
            const Variable& sum = sums[row * streams + i];
            sum.set(mul_add(left, right[i], sum.get()));
          }
        }
      });
      for (size_t i = 0; i < sums.size(); ++i) totals[i].set(totals[i].get() + sums[i].get());
    });
    for (int i = 0; i < rows * streams; ++i) {
      code.store(sum_of_lanes(totals[i].get()),
                 code.offset(p.out, (p.columns * (i / streams) + columns[i % streams]) * bytes));
    }
  });
}

void emit_scaled_rows(const MatrixProduct& p, int rows, Ty vector) {
  Code& code = p.out.code();
  const auto result_at = [&](int row, Val column) {
    return code.offset(p.out, (p.columns * row + column) * vector.element_bytes());
  };
  const auto add_rows = [&](Val k, int count) {
    Vals scales;
    for (int i = 0; i < rows * count; ++i) {
      const Val scale = code.load(p.a.element, p.a.at(i / count, k + i % count));
      scales.push_back(code.splat(scale, vector.lanes));
    }
    for_each_vector(code.index(0), p.columns, vector, [&](Val column, const auto& load, Val mask) {
      Vals right;
      for (int i = 0; i < count; ++i) right.push_back(load(p.b.at(column, k + i)));
      for (int i = 0; rows > 1 && i < count; ++i) code.prefetch(p.b.at(column, k + i + count));
      for (int row = 0; row < rows; ++row) {
        Val sum = code.zero(vector);
        for (int i = 0; i < count; ++i) sum = mul_add(scales[row * count + i], right[i], sum);
        const Val at = result_at(row, column);
        store_scratch(code.load(vector, at) + sum, at, mask);
      }
    });
  };
  for_each_vector(code.index(0), p.columns * rows, vector, [&](Val at, const auto&, Val mask) {
    store_scratch(code.zero(vector), result_at(0, at), mask);
  });
  const Val whole = p.depth & -kStreams;
  code.loop(code.index(0), whole, kStreams, [&](Val k) { add_rows(k, kStreams); });
  code.loop(whole, p.depth, 1, [&](Val k) { add_rows(k, 1); });
}

}  // namespace

bool emit_rows_times_matrix(const MatrixProduct& p) {
  const int64_t known = p.rows.known().value_or(kMostRows + 1);
  if (known > kMostRows) return false;
  const auto rows = static_cast<int>(known);
  const Ty element = p.a.element;
  const Ty vector =
      element.with_lanes(p.out.code().target().vector_bytes() / element.element_bytes());
  if (!p.b.has_contiguous_lines()) {
    emit_scaled_rows(p, rows, vector);
  } else if (p.a.has_contiguous_lines()) {
    emit_dot_products(p, rows, vector);
  } else {
    return false;
  }
  return true;
}

}  // namespace tilefuse::cpu
