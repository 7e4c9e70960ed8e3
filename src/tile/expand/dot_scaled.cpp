#include <cmath>
#include <numeric>
#include <utility>

#include "support/error.h"
#include "tile/expand/parts.h"

namespace tilefuse::tile::expand {
namespace {

using enum OpKind;

/// Swaps the last two axes.
Value transpose(Builder& b, Value value) {
  Type type = b.type(value);
  std::vector<int64_t> order(type.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.rbegin()[0], order.rbegin()[1]);
  std::swap(type.shape.rbegin()[0], type.shape.rbegin()[1]);
  return b.create(Trans, {value}, type, {{"order", order}});
}

Value merge_last_axes(Builder& b, Value value) {
  Type type = b.type(value);
  const Dim inner = type.shape.back();
  type.shape.pop_back();
  type.shape.back() *= inner;
  return b.create(Reshape, {value}, type);
}

/// Each byte holds two E2M1 numbers, the first in its low half. The last axis doubles.
Value unpack_fp4(Builder& b, Value bytes) {
  const auto constant = [&](int64_t value) { return b.integer(Scalar::I16, value); };
  const Value words = b.convert(ExtUI, bytes, Scalar::I16);
  // Placed in an F16, the bits mean the same number but for the exponent's bias.
  const auto decode = [&](Value bits) {
    const Value magnitude = b.apply(ShlI, {b.apply(AndI, {bits, constant(7)}), constant(9)});
    const Value sign = b.apply(ShlI, {b.apply(AndI, {bits, constant(8)}), constant(12)});
    const Value half = b.convert(Bitcast, b.apply(OrI, {magnitude, sign}), Scalar::F16);
    return b.apply(MulF, {convert_float(b, half, Scalar::F32), b.real(Scalar::F32, 1 << 14)});
  };
  const Values halves{decode(words), decode(b.apply(ShrUI, {words, constant(4)}))};
  Type pairs = b.type(halves[0]);
  pairs.shape.push_back(2);
  return merge_last_axes(b, b.create(Join, halves, pairs));
}

/// A scale is a float, or a byte `e` that stands for 2 to the power of `e - 127`.
Value decode_scale(Builder& b, Value scale) {
  if (is_float(b.type(scale).scalar)) return convert_float(b, scale, Scalar::F32);
  const auto constant = [&](int64_t value) { return b.integer(Scalar::I32, value); };
  const Value exponent = b.convert(ExtUI, scale, Scalar::I32);
  // The smallest scale is a subnormal F32.
  const Value bits = b.apply(MaxSI, {b.apply(ShlI, {exponent, constant(23)}), constant(1 << 22)});
  return b.select(b.compare(IntPredicate::Eq, exponent, constant(255)), b.real(Scalar::F32, NAN),
                  b.convert(Bitcast, bits, Scalar::F32));
}

/// The F32 values of one side, given and returned with the contracted axis last.
Value decode_side(Builder& b, const Op& op, const std::string& side, Value value, Value scale) {
  const std::string& format = op.attrs.text(side);
  if (format == "e2m1") {
    const auto* along_k = std::get_if<int64_t>(op.attrs.find(side + "_k_pack"));
    value = along_k == nullptr || *along_k != 0 ? unpack_fp4(b, value)
                                                : transpose(b, unpack_fp4(b, transpose(b, value)));
  } else if (is_float(b.type(value).scalar)) {
    value = convert_float(b, value, Scalar::F32);
  } else {
    fail(ErrorKind::Unsupported, "dot_scaled on integers that hold ", format, " is not supported");
  }
  if (!scale) return value;
  Shape groups = b.type(scale).shape;
  groups.push_back(b.type(value).shape.back() / groups.back());
  const Value factors = b.expand_dims(decode_scale(b, scale), b.type(scale).rank());
  return b.apply(MulF, {value, merge_last_axes(b, b.broadcast(factors, groups))});
}

}  // namespace

Value dot_scaled(Builder& b, const Op& op) {
  auto next = op.operands.begin();
  const Value lhs = *next++;
  const Value lhs_scale = op.attrs.has("lhsScale") ? *next++ : Value{};
  const Value rhs = *next++;
  const Value rhs_scale = op.attrs.has("rhsScale") ? *next++ : Value{};
  const Values operands{decode_side(b, op, "lhs", lhs, lhs_scale),
                        transpose(b, decode_side(b, op, "rhs", transpose(b, rhs), rhs_scale)),
                        convert_float(b, *next, Scalar::F32)};
  return convert_float(b, b.create(Dot, operands, b.type(operands[2])), b.type(*next).scalar);
}

}  // namespace tilefuse::tile::expand
