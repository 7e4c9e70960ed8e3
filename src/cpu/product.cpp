// The depth is cut into slabs. In each, one operand stays in the second-level cache, and the other
// streams past it a piece at a time while the next piece is prefetched. So the one that comes from
// main memory, usually a weight, is read once and never waited for.
//
// If `b` streams, its piece is a panel, which is multiplied by all of `a`. If `a` streams, its
// piece is a register block's rows, read where they lie, which are multiplied by all of `b`.

#include "cpu/product.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "cpu/memory.h"
#include "support/error.h"

namespace tilefuse::cpu {
namespace {

/// Sums start from zero again after this many terms, which bounds their rounding error.
constexpr int64_t kLongestSum = 192;
/// A panel that is packed on the way stays in the first-level cache.
constexpr int64_t kPanelBytes = int64_t{24} << 10;
constexpr int kCacheLine = 64;
/// Up to this many rows or columns, a product waits for memory and not for multiplications. It can
/// then afford shorter sums, as eager's BLAS does.
constexpr int64_t kThin = 12;
constexpr int64_t kThinSum = 32;
constexpr int64_t kThinSlab = 16;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// What a Product's attributes say.
struct Method {
  RegisterBlock block;
  int trip = kUnroll;  ///< The steps of depth in one trip of the micro-kernel's loop.
  bool streams_left = false;
  bool right_is_packed = false;
  int64_t likely_rows = 1;
  int64_t likely_columns = 1;
  int64_t longest_sum = kLongestSum;
};

/// Addresses that each move on by `bytes` for a step of depth, and are prefetched in every trip.
struct Prefetches {
  Vals starts;
  Val bytes;
};

class BlockedProduct {
 public:
  BlockedProduct(const MatrixProduct& p, const Method& method)
      : p_(p),
        code_(p.out.code()),
        method_(method),
        block_(method.block),
        bytes_(block_.vector.element_bytes()),
        step_bytes_(block_.columns() * bytes_),
        // Packing spares the second-level cache the conflicts of short pieces of far-apart rows.
        packs_left_(!p.a.line_offsets &&
                    !(p.a.has_contiguous_lines() &&
                      (method.streams_left || method.right_is_packed ||
                       method.likely_columns <= int64_t{2} * block_.columns()))),
        streams_left_(method.streams_left && !packs_left_),
        slab_(choose_slab()) {}

  Val scratch_bytes() const {
    const Val left = packs_left_ ? (p_.rows + block_.rows) * left_pitch() : code_.index(0);
    return left + packed_panels() * slab_ * step_bytes_;
  }

  void emit(Val scratch) {
    right_ = scratch;
    left_ = code_.offset(scratch, packed_panels() * slab_ * step_bytes_);
    // With no depth at all, one empty slab writes the zeros.
    code_.loop(code_.index(0), (max(p_.depth, 1) + slab_ - 1) / slab_, 1, [&](Val slab) {
      const Val k = slab * slab_;
      const Val depth = min(p_.depth - k, slab_);
      streams_left_ ? stream_left(k, depth) : stream_right(k, depth);
    });
  }

 private:
  static bool is_multiple(Val length, int64_t unit) { return (length % unit).known() == 0; }

  int64_t whole_trips(int64_t steps) const { return steps / method_.trip * method_.trip; }

  Val choose_slab() const {
    const int64_t longest = whole_trips(kLongestSum);
    // About a third of the second-level cache, which is 1 MB or more where there is AVX-512.
    const int64_t resident = int64_t{block_.vector.lanes * bytes_ < 64 ? 192 : 384} << 10;
    if (streams_left_) {
      const Val sums = code_.index(resident / longest / step_bytes_) / max(panels(), 1);
      return max(sums, 1) * longest;
    }
    if (method_.right_is_packed && !packs_left_) {
      const int64_t line = std::max<int64_t>(method_.likely_rows, block_.columns()) * bytes_;
      return code_.index(std::max<int64_t>(resident / 2 / line / longest, 1) * longest);
    }
    const Val slab = code_.index(whole_trips(std::min(kLongestSum, kPanelBytes / step_bytes_)));
    // A panel across the rows of `b` takes little from each. Few rows at a time are streams that
    // the memory can follow.
    return p_.b.has_contiguous_lines()
               ? slab
               : select(p_.rows <= kThin, code_.index(whole_trips(kThinSlab)), slab);
  }

  Val panels() const { return (p_.columns + (block_.columns() - 1)) / block_.columns(); }

  Val packed_panels() const {
    return method_.right_is_packed ? code_.index(0) : streams_left_ ? panels() : code_.index(1);
  }

  Val width_at(Val column) const {
    return is_multiple(p_.columns, block_.columns()) ? code_.index(block_.columns())
                                                     : p_.columns - column;
  }

  Val left_pitch() const { return (slab_ + kUnroll) * bytes_; }
  Val left_panel(Val row) const { return code_.offset(left_, row * left_pitch()); }

  /// Where the micro-kernel reads the slab of `b` that starts at depth `k`.
  Val right_panel(Val column, Val k) const {
    if (method_.right_is_packed) {
      return code_.offset(p_.b.data, column * p_.depth * bytes_ + k * step_bytes_);
    }
    return streams_left_ ? code_.offset(right_, column * slab_ * bytes_) : right_;
  }

  void pack_panel(Val column, Val k, Val depth) const {
    if (method_.right_is_packed) return;
    pack_right(block_, p_.b.from(column, k), width_at(column), depth, right_panel(column, k));
  }

  void for_each_row_block(const std::function<void(Val)>& body) const {
    code_.loop(code_.index(0), p_.rows, block_.rows, body);
  }

  void for_each_panel(const std::function<void(Val)>& body) const {
    code_.loop(code_.index(0), p_.columns, block_.columns(), body);
  }

  /// Shares `streams` out among about `calls` calls of the micro-kernel. The function gives the
  /// number of the next call's first stream.
  struct Turns {
    int each;
    int streams;
    Variable taken;

    Turns(Code& code, int64_t count, int64_t calls)
        : each(static_cast<int>(ceil_div(count, calls))),
          streams(static_cast<int>(count)),
          taken(code.index(0)) {}

    Val next() const {
      const Val first = min(taken.get(), streams - each);
      taken.set(taken.get() + each);
      return first;
    }
  };

  void stream_left(Val k, Val depth) const {
    if (!method_.right_is_packed) for_each_panel([&](Val column) { pack_panel(column, k, depth); });
    for_each_row_block([&](Val row) {
      const Val is_last = (row + block_.rows >= p_.rows) & (k + depth < p_.depth);
      const Factor next = p_.a.from(select(is_last, code_.index(0), row + block_.rows),
                                    select(is_last, k + depth, k));
      // Offsets usually lead into a tile, which is in the cache.
      const Turns turns(code_, p_.a.line_offsets ? 0 : block_.rows,
                        ceil_div(method_.likely_columns, block_.columns()));
      for_each_panel([&](Val column) {
        emit_block(row, column, k, depth, left_prefetches(next, depth, turns));
      });
    });
  }

  void stream_right(Val k, Val depth) const {
    if (packs_left_) pack_left(block_, p_.a.from(0, k), p_.rows, depth, left_, left_pitch());
    for_each_panel([&](Val column) {
      pack_panel(column, k, depth);
      // After the last panel of all, the next program's first one is the best guess.
      const Val is_last = (column + block_.columns() >= p_.columns) & (k + depth < p_.depth);
      const Val next_column = select(is_last, code_.index(0), column + block_.columns());
      const Val next_k = select(is_last, k + depth,
                                select(column + block_.columns() >= p_.columns, code_.index(0), k));
      const Turns turns(code_, right_streams(), ceil_div(method_.likely_rows, block_.rows));
      for_each_row_block([&](Val row) {
        emit_block(row, column, k, depth, right_prefetches(next_column, next_k, depth, turns));
      });
    });
  }

  /// Memory delivers one long stream faster than several. So rows that follow one another are
  /// prefetched as one, and not side by side as they are read.
  Prefetches left_prefetches(const Factor& rows, Val depth, const Turns& turns) const {
    const Val first = turns.next();
    const Val is_dense = equal(depth, rows.line_stride);
    Prefetches ahead{.bytes = select(is_dense, code_.index(turns.each), 1) * bytes_};
    const Val start = rows.at(first, kUnroll - 1);
    const Val apart = select(is_dense, code_.index(kUnroll), rows.line_stride) * bytes_;
    for (int i = 0; i < turns.each; ++i) ahead.starts.push_back(code_.offset(start, apart * i));
    return ahead;
  }

  /// How many cache lines of a panel a trip reads.
  int64_t right_streams() const {
    if (p_.b.depth_offsets) return 0;
    if (method_.right_is_packed) return ceil_div(int64_t{method_.trip} * step_bytes_, kCacheLine);
    return p_.b.has_contiguous_lines() ? block_.columns()
                                       : kUnroll * ceil_div(step_bytes_, kCacheLine);
  }

  /// They point at the end of a cache line's worth, so that a panel that is not aligned is covered.
  Prefetches right_prefetches(Val column, Val k, Val depth, const Turns& turns) const {
    const Val first = turns.next();
    if (method_.right_is_packed) {
      // Each call takes one stretch of the panel.
      const Val start =
          code_.offset(right_panel(column, k), first * depth * kCacheLine / method_.trip);
      Prefetches ahead{.bytes =
                           code_.index(ceil_div(int64_t{turns.each} * kCacheLine, method_.trip))};
      for (int i = 0; i < turns.each; ++i)
        ahead.starts.push_back(code_.offset(start, i * kCacheLine));
      return ahead;
    }
    const Factor panel = p_.b.from(column, k);
    const int line = kCacheLine / bytes_;
    Prefetches ahead{.bytes = p_.b.depth_stride * bytes_};
    for (int i = 0; i < turns.each; ++i) {
      ahead.starts.push_back(
          panel.has_contiguous_lines()
              ? panel.from(first, kUnroll - 1).at(i, 0)
              : panel.at((first + i) / kUnroll * line + (line - 1), (first + i) % kUnroll));
    }
    return ahead;
  }

  /// Gives, for a trip that starts at some depth within the slab, where each row's elements are.
  using LeftRows = std::function<LeftElements(Val)>;

  LeftRows left_rows(Val row, Val k) const {
    if (packs_left_) {
      return [this, panel = left_panel(row)](Val at) {
        return elements_of(packed_left(block_, p_.a, panel, at), bytes_);
      };
    }
    // Rows past the edge repeat the last one.
    Vals starts;
    for (int r = 0; r < block_.rows; ++r) {
      const bool is_inside = r == 0 || is_multiple(p_.rows, block_.rows);
      starts.push_back(p_.a.line(is_inside ? row + r : min(row + r, p_.rows - 1)));
    }
    return [this, starts, k](Val at) -> LeftElements {
      Val deep = k + at;
      if (p_.a.line_offsets) {
        const Val trip = code_.binary(Binary::UDiv, deep, code_.index(method_.trip));
        deep = code_.load(kI64, code_.offset(p_.a.depth_offsets, trip * kI64.element_bytes()));
      }
      return [this, starts, deep](int r, Val step) {
        return code_.offset(code_.offset(starts[r], deep * bytes_), step * bytes_);
      };
    };
  }

  /// Adds one slab's terms to one register block of the result.
  void emit_block(Val row, Val column, Val k, Val depth, const Prefetches& ahead) const {
    const Val run = select((p_.rows <= kThin) | (p_.columns <= kThin),
                           code_.index(whole_trips(kThinSum)), whole_trips(method_.longest_sum));
    const LeftRows left = left_rows(row, k);
    const Val right = right_panel(column, k);
    const Val corner = code_.offset(p_.out, (row * p_.columns + column) * bytes_);
    const auto write = [&](const Accumulators& sums, Val begin) {
      add_to_result(sums, corner, p_.rows - row, width_at(column), equal(k + begin, 0));
    };
    // Short sums meet in registers, since a thin block is mostly edge, where stores are slow.
    std::optional<RunningSums> totals;
    if (std::min(method_.likely_rows, method_.likely_columns) <= kThin)
      totals.emplace(block_, zeros());

    const Variable position(code_.index(0));
    Label again = code_.new_label();
    Label done = code_.new_label();
    code_.jump(again);
    code_.move_to(again);
    const Val begin = position.get();
    const Val end = min(begin + run, depth);
    const Accumulators sums = multiply(left, right, begin, end, ahead);
    totals ? totals->add(sums) : write(sums, begin);
    position.set(end);
    code_.branch(end < depth, again, done);
    code_.move_to(done);
    if (totals) write(totals->get(), code_.index(0));
  }

  Accumulators zeros() const {
    return Accumulators(block_.rows, Vals(block_.vectors, code_.zero(block_.vector)));
  }

  Accumulators multiply(const LeftRows& left, Val right, Val begin, Val end,
                        const Prefetches& ahead) const {
    const RunningSums sums(block_, zeros());
    const bool has_tail = !p_.a.line_offsets && !is_multiple(p_.depth, kUnroll);
    const Val whole = has_tail ? end & -kUnroll : end;
    code_.loop(begin, whole, method_.trip, [&](Val k) {
      for (const Val start : ahead.starts) code_.prefetch(code_.offset(start, k * ahead.bytes));
      const LeftElements a = left(k);
      const Val b = code_.offset(right, k * step_bytes_);
      for (int step = 0; step < method_.trip; ++step) {
        sums.add(a, code_.index(step), code_.offset(b, step * step_bytes_));
      }
    });
    if (has_tail) {
      const LeftElements a = left(whole);
      code_.loop(whole, end, 1,
                 [&](Val k) { sums.add(a, k - whole, code_.offset(right, k * step_bytes_)); });
    }
    return sums.get();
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
  Method method_;
  RegisterBlock block_;
  int bytes_;
  int step_bytes_;  ///< Of a packed panel, for one step of depth.
  bool packs_left_;
  bool streams_left_;
  Val slab_;
  Val left_;
  Val right_;
};

}  // namespace

void emit_matrix_product(Context& context, const tile::Op& op) {
  Code& code = context.code;
  const tile::Type& type = context.type(op.results[0]);
  const Ty element = register_type(type);
  const auto factor = [&](int data, int lines, int depth) {
    Factor x{element, context[op.operands[data]], code.index(0), code.index(0)};
    const auto read = [&](int i, Val& stride, Val& offsets) {
      (context.type(op.operands[i]).is_tile() ? offsets : stride) = context[op.operands[i]];
    };
    read(lines, x.line_stride, x.line_offsets);
    read(depth, x.depth_stride, x.depth_offsets);
    TF_CHECK(x.line_offsets || x.has_contiguous_lines() || x.line_stride.known() == 1,
             "an operand of a Product has no stride that is the constant 1");
    return x;
  };
  const MatrixProduct p{factor(0, 1, 2),
                        factor(3, 5, 4),
                        context.length(type.shape[0]),
                        context.length(type.shape[1]),
                        context[op.operands[6]],
                        context.allocate(op.results[0])};
  context[op.results[0]] = p.out;

  const auto columns = static_cast<int>(op.attrs.integer("columns"));
  const int lanes = std::gcd(columns, code.target().vector_bytes() / element.element_bytes());
  const Method method{
      .block = {static_cast<int>(op.attrs.integer("rows")), columns / lanes,
                element.with_lanes(lanes)},
      .trip = p.a.line_offsets ? static_cast<int>(op.attrs.integer("run")) : kUnroll,
      .streams_left = op.attrs.has("streamsLeft"),
      .right_is_packed = op.attrs.has("packed"),
      .likely_rows = op.attrs.integer("likelyRows"),
      .likely_columns = op.attrs.integer("likelyColumns"),
      .longest_sum = op.attrs.has("longestSum") ? op.attrs.integer("longestSum") : kLongestSum};
  if (!method.right_is_packed && !p.a.line_offsets && emit_rows_times_matrix(p)) return;
  BlockedProduct product(p, method);
  product.emit(context.reserve(context.storage.spare_slot, product.scratch_bytes()));
}

}  // namespace tilefuse::cpu
