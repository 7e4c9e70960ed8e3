// For each slab of the depth, all of `a` is packed, and stays in the second-level cache. Then one
// panel of `b` at a time is packed into the first-level cache and multiplied by all of `a`, while
// the next panel is prefetched. So `b`, which is usually a weight that comes from main memory, is
// read once and never waited for.

#include "cpu/product.h"

#include <algorithm>
#include <numeric>

#include "cpu/memory.h"
#include "support/error.h"

namespace tilefuse::cpu {
namespace {

/// Each slab is summed from zero, so this bounds the rounding error as well as a panel's size.
constexpr int64_t kDeepestSlab = 192;
constexpr int64_t kPanelBytes = int64_t{24} << 10;
constexpr int kCacheLine = 64;
/// Up to this many rows or columns, a product waits for memory and not for multiplications. It can
/// then afford shorter sums, as eager's BLAS does.
constexpr int64_t kThin = 12;
constexpr int64_t kThinSlab = 32;

class BlockedProduct {
 public:
  BlockedProduct(const MatrixProduct& p, const RegisterBlock& block, int64_t likely_rows)
      : p_(p),
        code_(p.out.code()),
        block_(block),
        bytes_(block.vector.element_bytes()),
        slab_(std::min(kDeepestSlab, kPanelBytes / bytes_ / block.columns() / 16 * 16)),
        streams_(p.b.has_contiguous_lines()
                     ? block.columns()
                     : kUnroll * ((block.columns() * bytes_ + kCacheLine - 1) / kCacheLine)) {
    const int64_t calls = (likely_rows + block.rows - 1) / block.rows;
    // Offsets lead into a tile, which is in the cache.
    prefetches_ = p.b.depth_offsets ? 0 : (streams_ + calls - 1) / calls;
  }

  Val scratch_elements() const { return (p_.rows + block_.rows + block_.columns()) * slab_; }

  void emit(Val scratch) {
    right_ = scratch;
    left_ = code_.offset(scratch, slab_ * block_.columns() * bytes_);
    // A panel across the rows of `b` takes little from each. Few rows at a time are streams that
    // the memory can follow.
    const Val step = p_.b.has_contiguous_lines()
                         ? code_.index(slab_)
                         : select(p_.rows <= kThin, code_.index(kThinSlab), slab_);
    // With no depth at all, one empty slab writes the zeros.
    code_.loop(code_.index(0), (max(p_.depth, 1) + step - 1) / step, 1, [&](Val slab) {
      const Val k = slab * step;
      const Val depth = min(p_.depth - k, step);
      for_each_row_block([&](Val row) {
        pack_left(block_, p_.a.from(row, k), p_.rows - row, depth, left_panel(row));
      });
      code_.loop(code_.index(0), p_.columns, block_.columns(),
                 [&](Val column) { emit_panel(k, depth, column); });
    });
  }

 private:
  static bool is_multiple(Val length, int64_t unit) { return (length % unit).known() == 0; }

  Val left_panel(Val row) const { return code_.offset(left_, row * (slab_ * bytes_)); }

  void for_each_row_block(const std::function<void(Val)>& body) const {
    code_.loop(code_.index(0), p_.rows, block_.rows, body);
  }

  void emit_panel(Val k, Val depth, Val column) {
    const Val width = is_multiple(p_.columns, block_.columns()) ? code_.index(block_.columns())
                                                                : p_.columns - column;
    pack_right(block_, p_.b.from(column, k), width, depth, right_);

    const Val is_last = column + block_.columns() >= p_.columns;
    const Factor next = p_.b.from(select(is_last, code_.index(0), column + block_.columns()),
                                  select(is_last, k + depth, k));
    const Val run =
        select((p_.rows <= kThin) | (p_.columns <= kThin), code_.index(kThinSlab), slab_);
    const Variable stream(code_.index(0));
    for_each_row_block([&](Val row) {
      const Vals ahead = stream_starts(next, min(stream.get(), streams_ - prefetches_));
      stream.set(stream.get() + prefetches_);
      const Val corner = code_.offset(p_.out, (row * p_.columns + column) * bytes_);
      const Variable position(code_.index(0));
      Label again = code_.new_label();
      Label done = code_.new_label();
      code_.jump(again);
      code_.move_to(again);
      const Val begin = position.get();
      const Val end = min(begin + run, depth);
      add_to_result(multiply(left_panel(row), begin, end, ahead), corner, p_.rows - row, width,
                    equal(k + begin, 0));
      position.set(end);
      code_.branch(end < depth, again, done, Odds::Unlikely);
      code_.move_to(done);
    });
  }

  /// A panel is prefetched as streams that each move on by kUnroll steps of depth in a trip. They
  /// point at the end of a cache line's worth, so that a panel that is not aligned is covered too.
  Vals stream_starts(const Factor& panel, Val first) const {
    const int line = kCacheLine / bytes_;
    Vals starts;
    for (int i = 0; i < prefetches_; ++i) {
      starts.push_back(
          panel.has_contiguous_lines()
              ? panel.from(first, kUnroll - 1).at(i, 0)
              : panel.at((first + i) / kUnroll * line + (line - 1), (first + i) % kUnroll));
    }
    return starts;
  }

  Accumulators multiply(Val left, Val begin, Val end, const Vals& ahead) const {
    const Accumulators zeros(block_.rows, Vals(block_.vectors, code_.zero(block_.vector)));
    std::vector<std::vector<Variable>> variables;
    for (const Vals& row : zeros) variables.emplace_back(row.begin(), row.end());
    const auto current = [&] {
      Accumulators sums(block_.rows);
      for (int r = 0; r < block_.rows; ++r) {
        for (const Variable& sum : variables[r]) sums[r].push_back(sum.get());
      }
      return sums;
    };
    const auto right = [&](Val k) -> MatrixView {
      return {code_.offset(right_, k * (block_.columns() * bytes_)), code_.index(block_.columns()),
              code_.index(1)};
    };

    const Val whole = is_multiple(p_.depth, kUnroll) ? end : end & -kUnroll;
    code_.loop(begin, whole, kUnroll, [&](Val k) {
      for (const Val start : ahead) {
        code_.prefetch(code_.offset(start, k * p_.b.depth_stride * bytes_));
      }
      Accumulators sums = current();
      MatrixView a = packed_left(block_, p_.a, left, k);
      MatrixView b = right(k);
      for (int step = 0; step < kUnroll; ++step) {
        sums = multiply_block(block_, a, b, code_.index(1), sums);
        a.data = code_.offset(a.data, a.column_stride * bytes_);
        b.data = code_.offset(b.data, b.row_stride * bytes_);
      }
      for (int r = 0; r < block_.rows; ++r) {
        for (int v = 0; v < block_.vectors; ++v) variables[r][v].set(sums[r][v]);
      }
    });
    if (is_multiple(p_.depth, kUnroll)) return current();
    return multiply_block(block_, packed_left(block_, p_.a, left, whole), right(whole), end - whole,
                          current());
  }

  void add_to_result(const Accumulators& sums, Val corner, Val rows, Val width,
                     Val is_first) const {
    const int lanes = block_.vector.lanes;
    const auto write = [&](bool at_edge, Val overwrites) {
      for (int r = 0; r < block_.rows; ++r) {
        code_.when(at_edge ? rows > r : code_.boolean(true), [&] {
          for (int v = 0; v < block_.vectors; ++v) {
            const Val at = code_.offset(corner, (p_.columns * r + v * lanes) * bytes_);
            const Val sum = code_.choose(
                overwrites, [&] { return sums[r][v]; },
                [&] { return sums[r][v] + code_.load(block_.vector, at); });
            store_scratch(sum, at, at_edge ? first_lanes(width - v * lanes, lanes) : Val());
          }
        });
      }
    };
    Val inside = width >= block_.columns();
    if (!is_multiple(p_.rows, block_.rows)) inside = inside & (rows >= block_.rows);
    code_.when(
        inside,
        [&] {
          code_.when(
              is_first, [&] { write(false, code_.boolean(true)); },
              [&] { write(false, code_.boolean(false)); });
        },
        [&] { write(true, is_first); }, Odds::Likely);
  }

  const MatrixProduct& p_;
  Code& code_;
  RegisterBlock block_;
  int bytes_;
  int64_t slab_;
  int streams_;
  int64_t prefetches_;  ///< Streams for each call of the micro-kernel.
  Val left_;
  Val right_;
};

}  // namespace

void emit_matrix_product(Context& context, const tile::Op& op) {
  Code& code = context.code;
  const tile::Type& type = context.type(op.results[0]);
  const Ty element = register_type(type);
  const auto operand = [&](int i) { return context[op.operands[i]]; };
  const auto factor = [&](int data, int lines, int depth) -> Factor {
    if (!context.type(op.operands[depth]).is_tile())
      return {element, operand(data), operand(lines), operand(depth)};
    return {element, operand(data), operand(lines), code.index(0), operand(depth)};
  };
  const MatrixProduct p{factor(0, 1, 2),
                        factor(3, 5, 4),
                        context.length(type.shape[0]),
                        context.length(type.shape[1]),
                        operand(6),
                        context.allocate(op.results[0])};
  for (const Factor& x : {p.a, p.b}) {
    TF_CHECK(x.has_contiguous_lines() || x.line_stride.known() == 1,
             "an operand of a Product has no stride that is the constant 1");
  }
  context[op.results[0]] = p.out;
  if (emit_row_times_matrix(p)) return;

  const auto columns = static_cast<int>(op.attrs.integer("columns"));
  const int lanes = std::gcd(columns, code.target().vector_bytes() / element.element_bytes());
  const RegisterBlock block{static_cast<int>(op.attrs.integer("rows")), columns / lanes,
                            element.with_lanes(lanes)};
  BlockedProduct product(p, block, op.attrs.integer("likelyRows"));
  product.emit(context.reserve(context.storage.spare_slot,
                               product.scratch_elements() * element.element_bytes()));
}

}  // namespace tilefuse::cpu
