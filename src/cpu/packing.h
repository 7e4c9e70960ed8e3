#pragma once

#include "cpu/micro_kernel.h"

/// Copies pieces of a product's operands into the order in which the micro-kernel reads them.
namespace tilefuse::cpu {

/// The micro-kernel takes this many steps of depth in one trip of its loop.
constexpr int kUnroll = 8;

/// An operand of a product, as lines that run along the depth: the rows of the left one, or the
/// columns of the right one. Strides are in elements, and one of them is known to be 1.
struct Factor {
  Ty element;
  Val data;
  Val line_stride;
  Val depth_stride;
  /// If it is set, the I64 offset of each step of the depth, whose stride is then 0.
  Val depth_offsets = {};
  /// The same for each line. Then `depth_offsets` has one entry for each run of adjacent steps, and
  /// the operand is never packed.
  Val line_offsets = {};

  bool has_contiguous_lines() const { return depth_stride.known() == 1; }
  /// Where a line starts, before any of `depth_offsets`.
  Val line(Val number) const;
  Val at(Operand line, Operand k) const;
  /// What follows that line and that depth.
  Factor from(Operand line, Operand k) const;
};

/// Which of `lanes` lanes are among the first `count`.
Val first_lanes(Val count, int lanes);

/// Packs `lines` rows, a register block at a time. The block of row r starts `r * pitch` bytes into
/// `to`, where `pitch` has room for kUnroll more elements than the depth.
void pack_left(const RegisterBlock& block, const Factor& a, Val lines, Val depth, Val to,
               Val pitch);
/// The kUnroll steps from `k`, a multiple of kUnroll, of a block that `pack_left` made.
MatrixView packed_left(const RegisterBlock& block, const Factor& a, Val packed, Val k);

/// Packs up to `block.columns()` of `lines` columns, as a dense matrix that wide.
void pack_right(const RegisterBlock& block, const Factor& b, Val lines, Val depth, Val to);

}  // namespace tilefuse::cpu
