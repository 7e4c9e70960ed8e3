// Nothing outside an operand is read. Lines past its edge are zeros or repeat its last line, and
// their sums are thrown away.

#include "cpu/packing.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tilefuse::cpu {
namespace {

/// Shuffles that stay within pieces of this size are the fast ones on every target.
constexpr int kPieceBytes = 16;

Val load_first(Ty vector, Val pointer, Val count) {
  Code& code = pointer.code();
  return code.masked_load(pointer, first_lanes(count, vector.lanes), code.zero(vector));
}

Val concatenate(Vals parts) {
  while (parts.size() > 1) {
    std::vector<int> picks(2 * static_cast<size_t>(parts[0].lanes()));
    std::iota(picks.begin(), picks.end(), 0);
    Vals joined;
    for (size_t i = 0; i < parts.size(); i += 2) {
      joined.push_back(parts[i].code().shuffle(parts[i], parts[i + 1], picks));
    }
    parts = std::move(joined);
  }
  return parts[0];
}

/// Transposes each square that the vectors' pieces of `rows.size()` lanes form.
Vals transpose_pieces(Vals rows) {
  const int side = static_cast<int>(rows.size());
  const int lanes = rows[0].lanes();
  for (int round = 1; round < side; round *= 2) {
    Vals mixed;
    for (int i = 0; i < side; ++i) {
      std::vector<int> picks(lanes);
      for (int lane = 0; lane < lanes; ++lane) {
        picks[lane] = lane % 2 * lanes + lane / side * side + (i % 2 * side + lane % side) / 2;
      }
      mixed.push_back(rows[0].code().shuffle(rows[i / 2], rows[(i + side) / 2], picks));
    }
    rows = std::move(mixed);
  }
  return rows;
}

/// Turns a vector's worth of contiguous lines into one vector for each step of depth.
void pack_transposing(Ty vector, const Vals& lines, Val depth, Val to, int step_bytes) {
  Code& code = to.code();
  const int bytes = vector.element_bytes();
  const int side = std::min(kPieceBytes / bytes, vector.lanes);
  const Val whole = depth & -side;
  code.loop(code.index(0), whole, side, [&](Val k) {
    Vals rows;
    for (int i = 0; i < side; ++i) {
      Vals pieces;
      for (int line = i; line < vector.lanes; line += side) {
        pieces.push_back(code.load(vector.with_lanes(side), code.offset(lines[line], k * bytes)));
      }
      rows.push_back(concatenate(pieces));
    }
    rows = transpose_pieces(rows);
    const Val first = code.offset(to, k * step_bytes);
    for (int i = 0; i < side; ++i) code.store(rows[i], code.offset(first, i * step_bytes));
  });
  code.loop(whole, depth, 1, [&](Val k) {
    for (int line = 0; line < vector.lanes; ++line) {
      code.store(code.load(vector.element(), code.offset(lines[line], k * bytes)),
                 code.offset(to, k * step_bytes + line * bytes));
    }
  });
}

/// Copies `vectors` vectors of neighbouring lines for each step of depth.
void pack_across(Ty vector, int vectors, const Factor& x, Val lines, Val depth, Val to,
                 int step_bytes) {
  Code& code = to.code();
  const auto copy = [&](bool masked) {
    code.loop(code.index(0), depth, 1, [&](Val k) {
      const Val start = x.at(0, k);
      for (int first = 0; first < vectors * vector.lanes; first += vector.lanes) {
        const Val from = code.offset(start, first * vector.element_bytes());
        code.store(masked ? load_first(vector, from, lines - first) : code.load(vector, from),
                   code.offset(to, k * step_bytes + first * vector.element_bytes()));
      }
    });
  };
  code.when(lines >= vectors * vector.lanes, [&] { copy(false); }, [&] { copy(true); });
}

Vals line_starts(const Factor& x, Val first, int count, Val lines) {
  Vals starts;
  for (int i = 0; i < count; ++i) starts.push_back(x.at(min(first + i, lines - 1), 0));
  return starts;
}

/// Contiguous rows are not transposed, only interleaved, so that they are read as one stream.
void pack_interleaving(int rows, const Factor& a, Val lines, Val depth, Val to) {
  Code& code = to.code();
  const int bytes = a.element.element_bytes();
  const Ty run = a.element.with_lanes(kUnroll);
  const Vals starts = line_starts(a, code.index(0), rows, lines);
  const auto copy = [&](Val k, bool masked) {
    for (int row = 0; row < rows; ++row) {
      const Val from = code.offset(starts[row], k * bytes);
      code.store(masked ? load_first(run, from, depth - k) : code.load(run, from),
                 code.offset(to, (k * rows + row * kUnroll) * bytes));
    }
  };
  const Val whole = depth & -kUnroll;
  code.loop(code.index(0), whole, kUnroll, [&](Val k) { copy(k, false); });
  code.when(whole < depth, [&] { copy(whole, true); });
}

}  // namespace

Val Factor::line(Val number) const {
  Code& code = data.code();
  const Val start = line_offsets
                        ? code.load(kI64, code.offset(line_offsets, number * kI64.element_bytes()))
                        : number * line_stride;
  return code.offset(data, start * element.element_bytes());
}

Val Factor::at(Operand line, Operand k) const {
  Code& code = data.code();
  const Val deep = depth_offsets ? code.load(kI64, from(0, k).depth_offsets) : depth_stride * k;
  return code.offset(data, (line_stride * line + deep) * element.element_bytes());
}

Factor Factor::from(Operand line, Operand k) const {
  Code& code = data.code();
  Factor rest = *this;
  rest.data = code.offset(data, (line_stride * line + depth_stride * k) * element.element_bytes());
  if (depth_offsets)
    rest.depth_offsets = code.offset(depth_offsets, code.index(kI64.element_bytes()) * k);
  return rest;
}

Val first_lanes(Val count, int lanes) {
  return count.code().iota(kI32.with_lanes(lanes)) < convert(min(count, lanes), kI32);
}

void pack_left(const RegisterBlock& block, const Factor& a, Val lines, Val depth, Val to,
               Val pitch) {
  Code& code = to.code();
  const auto for_each_block = [&](const std::function<void(Val)>& body) {
    code.loop(code.index(0), lines, block.rows, body);
  };
  if (a.has_contiguous_lines()) {
    return for_each_block([&](Val row) {
      pack_interleaving(block.rows, a.from(row, 0), lines - row, depth,
                        code.offset(to, row * pitch));
    });
  }
  // Steps of depth lie far apart, so only a few at a time stay in the cache from block to block.
  const auto lanes = static_cast<int>(std::bit_ceil<unsigned>(std::max(block.rows, 2)));
  const int step_bytes = block.rows * a.element.element_bytes();
  code.loop(code.index(0), depth, kUnroll, [&](Val k) {
    for_each_block([&](Val row) {
      pack_across(a.element.with_lanes(lanes), 1, a.from(row, k), lines - row,
                  min(depth - k, kUnroll), code.offset(to, row * pitch + k * step_bytes),
                  step_bytes);
    });
  });
}

MatrixView packed_left(const RegisterBlock& block, const Factor& a, Val packed, Val k) {
  Code& code = k.code();
  const Val data = code.offset(packed, k * (block.rows * a.element.element_bytes()));
  if (a.has_contiguous_lines()) return {data, code.index(kUnroll), code.index(1)};
  return {data, code.index(1), code.index(block.rows)};
}

void pack_right(const RegisterBlock& block, const Factor& b, Val lines, Val depth, Val to) {
  Code& code = to.code();
  const int bytes = b.element.element_bytes();
  const int step_bytes = block.columns() * bytes;
  if (!b.has_contiguous_lines()) {
    return pack_across(block.vector, block.vectors, b, lines, depth, to, step_bytes);
  }
  code.loop(code.index(0), code.index(block.columns()), block.vector.lanes, [&](Val first) {
    pack_transposing(block.vector, line_starts(b, first, block.vector.lanes, lines), depth,
                     code.offset(to, first * bytes), step_bytes);
  });
}

}  // namespace tilefuse::cpu
