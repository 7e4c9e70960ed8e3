#include "schedule/product_emitter.h"

#include <algorithm>

namespace tilefuse::schedule {

using sym::Expr;
using tile::OpKind;
using tile::Value;

Value ProductEmitter::program_number() {
  return b().convert(OpKind::ExtSI, b().program_id(0), tile::Scalar::I64);
}

ProductEmitter::Part ProductEmitter::whole(const Expr& extent) {
  const Value length = index(extent);
  return {index(0), length, extent.constant() ? extent.offset() : b().extent(length)};
}

Value ProductEmitter::take_digit(const Expr& count, Value& number) {
  const Value digit = b().apply(OpKind::RemUI, {number, index(count)});
  number = b().apply(OpKind::DivUI, {number, index(count)});
  return digit;
}

ProductEmitter::Part ProductEmitter::take_part(const Expr& extent, const Expr& block,
                                               Value& number) {
  const Expr count = sym::ceil_div(extent, block);
  if (count == 1) return whole(extent);
  const Value start = times(take_digit(count, number), index(block));
  if (sym::mod(extent, block) == 0) return {start, index(block), whole(block).dim};
  const Value left = b().apply(OpKind::SubI, {index(extent), start});
  const Value length = b().apply(OpKind::MinSI, {left, index(block)});
  return {start, length, b().extent(length)};
}

Value ProductEmitter::multiply(const Matrix& left, const Matrix& right, Value depth, DType dtype,
                               const tile::Shape& shape, const Tactics& tactics) {
  tile::Attributes attrs{{"rows", tactics.units.rows},
                         {"columns", tactics.units.columns},
                         {"likelyRows", std::max<int64_t>(tactics.likely_rows, 1)},
                         {"likelyColumns", std::max<int64_t>(tactics.likely_columns, 1)}};
  if (tactics.streams_left) attrs.set("streamsLeft", int64_t{1});
  if (tactics.longest_sum != 0) attrs.set("longestSum", tactics.longest_sum);
  if (left.run != 0) attrs.set("run", left.run);
  if (right.is_packed) attrs.set("packed", int64_t{1});
  const tile::Values operands{left.data,  left.line_stride,   left.depth_stride,
                              right.data, right.depth_stride, right.line_stride,
                              depth};
  return b().create(OpKind::Product, operands, {tile::scalar_of(dtype), 0, shape},
                    std::move(attrs));
}

}  // namespace tilefuse::schedule
