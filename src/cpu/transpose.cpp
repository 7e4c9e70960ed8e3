#include "cpu/transpose.h"

#include <algorithm>

namespace tilefuse::cpu {
namespace {

/// One axis of the source, with strides in bytes.
struct Axis {
  Val length;
  Val from;
  Val to;
};

/// Transposes the square whose rows are these vectors. Their number is a power of two.
Vals transpose_square(Vals rows) {
  const auto side = static_cast<int>(rows.size());
  // Within four words, interleaving takes one instruction where swapping neighbours takes two.
  const bool interleaves = side >= 4 && rows[0].type().bits == 32;
  // Each pass swaps the off-diagonal blocks of every square of twice that size.
  for (int block = 1; block < side; block *= 2) {
    std::vector<int> upper(side);
    std::vector<int> lower(side);
    for (int lane = 0; lane < side; ++lane) {
      if (interleaves && block == 1) {
        upper[lane] = lane % 2 * side + lane / 4 * 4 + lane % 4 / 2;
        lower[lane] = upper[lane] + 2;
      } else {
        upper[lane] = (lane & block) == 0 ? lane : side + lane - block;
        lower[lane] = upper[lane] + block;
      }
    }
    for (int row = 0; row < side; ++row) {
      if ((row & block) != 0) continue;
      const Val a = rows[row];
      const Val b = rows[row + block];
      rows[row] = a.code().shuffle(a, b, upper);
      rows[row + block] = a.code().shuffle(a, b, lower);
    }
  }
  for (int row = 0; interleaves && row < side; row += 4) std::swap(rows[row + 1], rows[row + 2]);
  return rows;
}

/// `rows` is dense in the result, and `columns` in the source.
void transpose_matrix(Val from, Val to, const Axis& rows, const Axis& columns, Ty element) {
  Code& code = from.code();
  const int side = std::clamp(code.target().vector_bytes() / element.element_bytes(), 2, 8);
  const auto source = [&](Val row, Val column) {
    return code.offset(from, row * rows.from + column * columns.from);
  };
  const auto target = [&](Val row, Val column) {
    return code.offset(to, row * rows.to + column * columns.to);
  };
  const auto squares = [&] {
    // A last square that would stick out overlaps the one before instead.
    const auto start = [&](Val at, Val length) {
      return (length % side).known() == 0 ? at : min(at, length - side);
    };
    code.loop(code.index(0), columns.length, side, [&](Val j) {
      code.loop(code.index(0), rows.length, side, [&](Val i) {
        const Val first_read = source(start(i, rows.length), start(j, columns.length));
        const Val first_written = target(start(i, rows.length), start(j, columns.length));
        Vals square;
        for (int k = 0; k < side; ++k) {
          square.push_back(
              code.load(element.with_lanes(side), code.offset(first_read, rows.from * k)));
        }
        square = transpose_square(square);
        for (int k = 0; k < side; ++k)
          code.store(square[k], code.offset(first_written, columns.to * k));
      });
    });
  };
  const auto elements = [&] {
    code.loop(code.index(0), columns.length, 1, [&](Val j) {
      code.loop(code.index(0), rows.length, 1,
                [&](Val i) { code.store(code.load(element, source(i, j)), target(i, j)); });
    });
  };
  code.when((rows.length >= side) & (columns.length >= side), squares, elements);
}

void for_each_matrix(Val from, Val to, std::span<const Axis> batch,
                     const std::function<void(Val, Val)>& body) {
  if (batch.empty()) return body(from, to);
  Code& code = from.code();
  code.loop(code.index(0), batch[0].length, 1, [&](Val i) {
    for_each_matrix(code.offset(from, i * batch[0].from), code.offset(to, i * batch[0].to),
                    batch.subspan(1), body);
  });
}

}  // namespace

void emit_transposition(Context& context, const tile::Op& op) {
  const tile::Type& type = context.type(op.operands[0]);
  const auto& order = op.attrs.list("order");
  const int bytes = element_bytes(type);
  std::vector<Axis> axes(type.rank());
  Val from = context.code.index(bytes);
  Val to = from;
  for (int i = type.rank() - 1; i >= 0; --i) {
    axes[i].length = context.length(type.shape[i]);
    axes[i].from = from;
    axes[order[i]].to = to;
    from = from * axes[i].length;
    to = to * context.length(type.shape[order[i]]);
  }

  const int columns = innermost_axis(type.shape);
  const int64_t rows = order[innermost_axis(context.type(op.results[0]).shape)];
  std::vector<Axis> batch;
  for (int i = 0; i < type.rank(); ++i) {
    if (i != rows && i != columns) batch.push_back(axes[i]);
  }
  // Processors shuffle floats more freely than integers.
  const Ty element{bytes >= 4 ? Ty::Kind::Float : Ty::Kind::Int, 8 * bytes};
  const Val result = context.allocate(op.results[0]);
  for_each_matrix(context[op.operands[0]], result, batch, [&](Val source, Val target) {
    transpose_matrix(source, target, axes[rows], axes[columns], element);
  });
  context[op.results[0]] = result;
}

}  // namespace tilefuse::cpu
