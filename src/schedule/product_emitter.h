#pragma once

#include "schedule/cpu_emitter.h"
#include "schedule/matmul_blocks.h"

namespace tilefuse::schedule {

/// What the kernels that are built around a tile Product share.
class ProductEmitter : public TileEmitter {
 protected:
  using TileEmitter::TileEmitter;

  /// What a program takes of an axis.
  struct Part {
    tile::Value start;
    tile::Value length;
    tile::Dim dim = 0;
  };

  /// An operand of a Product. Its lines are the result's rows or columns.
  struct Matrix {
    tile::Value data;
    tile::Value line_stride;
    tile::Value depth_stride;
    /// If `line_stride` is a tile of offsets, how many adjacent steps each depth offset leads to.
    int64_t run = 0;
    bool is_packed = false;
  };

  tile::Value add(tile::Value x, tile::Value y) { return b().apply(tile::OpKind::AddI, {x, y}); }
  tile::Value times(tile::Value x, tile::Value y) { return b().apply(tile::OpKind::MulI, {x, y}); }
  tile::Value program_number();
  Part whole(const sym::Expr& extent);
  /// Takes the last digit off the program's number, in base `count`.
  tile::Value take_digit(const sym::Expr& count, tile::Value& number);
  /// The block that such a digit picks.
  Part take_part(const sym::Expr& extent, const sym::Expr& block, tile::Value& number);

  tile::Value multiply(const Matrix& left, const Matrix& right, tile::Value depth, DType dtype,
                       const tile::Shape& shape, const Tactics& tactics);

 private:
  tile::Value fold(int /*statement*/) override { TF_FAIL("a product's nest has a reduction"); }
};

}  // namespace tilefuse::schedule
