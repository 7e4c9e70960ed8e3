#include "splice/rounding.h"

#include <algorithm>
#include <limits>
#include <set>

#include "support/text.h"
#include "tile/attributes.h"
#include "tile/rewrite.h"

namespace tilefuse::splice {
namespace {

using tile::Builder;
using tile::Op;
using tile::Scalar;
using tile::Value;
using tile::Values;
using enum tile::OpKind;

bool is_one_of(const Op& op, std::initializer_list<tile::OpKind> kinds) {
  return std::ranges::count(kinds, op.kind) > 0;
}

bool contracts(const Op& op) { return is_one_of(op, {AddF, SubF, MulF}); }

/// Whether Triton makes it a call of libdevice.
bool is_library_call(const Op& op) {
  return is_one_of(op, {Extern, Exp2, Log, Log2, Sin, Cos, Sqrt, Rsqrt, Erf, Floor, Ceil});
}

bool flushes(const tile::Function& function, const Op& op) {
  if (!is_library_call(op) || op.operands.empty()) return false;
  if (op.kind == Extern) {
    for (const char* exact : {"copysign", "nextafter", "float_as_", "signbit"}) {
      if (op.attrs.text("symbol").find(exact) != std::string::npos) return false;
    }
  }
  return function.type(op.operands[0]).scalar == Scalar::F32;
}

Value flushed(Builder& b, Value value) {
  if (b.type(value).element() != tile::Type{Scalar::F32}) return value;
  const Value least = b.real(Scalar::F32, std::numeric_limits<float>::min());
  const Value tiny = b.compare(tile::FloatPredicate::Olt, b.apply(AbsF, {value}), least);
  return b.select(tiny, b.apply(MulF, {value, b.real(Scalar::F32, 0)}), value);
}

// PTX never fuses an instruction that names its rounding mode.
Value rounded_instruction(Builder& b, const Op& op) {
  const Scalar scalar = b.type(op.results[0]).scalar;
  const bool is_narrow = bit_width(scalar) < 32;
  Values operands = op.operands;
  for (Value& operand : operands) {
    if (is_narrow) operand = b.convert(ExtF, operand, Scalar::F32);
  }
  const tile::Type type = b.type(operands[0]);
  const char* name = op.kind == AddF ? "add" : op.kind == SubF ? "sub" : "mul";
  const char* registers = scalar == Scalar::F64 ? "=d,d,d" : "=f,f,f";
  const std::string text =
      cat("\"", name, ".rn.", name_of(type.scalar), " $0, $1, $2;\" {constraints = \"", registers,
          "\", packed_element = 1 : i32, pure = true} %, % : ", type, ", ", type, " -> ", type);
  const Value result = b.create(Opaque, operands, type,
                                {{"name", cat("tt.elementwise_inline_asm")}, {"text", text}});
  return is_narrow ? b.convert(TruncF, result, scalar) : result;
}

}  // namespace

void keep_rounding(std::vector<Op>& ops) {
  for (Op& op : ops) {
    if (contracts(op) || is_library_call(op)) op.attrs.set(tile::kRounded, int64_t{1});
  }
}

void round_products(tile::Function& function, Value value) {
  std::vector<Op*> definitions(function.types.size());
  tile::walk(function.body, [&](Op& op) {
    for (const Value result : op.results) definitions[result.id] = &op;
  });
  std::set<Op*> seen;
  for (Values waiting{value}; !waiting.empty();) {
    Op* op = definitions[waiting.back().id];
    waiting.pop_back();
    if (op == nullptr || !seen.insert(op).second) continue;
    if (op->kind == MulF) op->attrs.set(tile::kRounded, int64_t{1});
    // A compiler can see through these.
    if (is_one_of(*op, {MulF, NegF, Select, ExtF, TruncF, Bitcast, Splat, Broadcast, ExpandDims,
                        Reshape, Trans, Join, Split, If, For})) {
      waiting.insert(waiting.end(), op->operands.begin(), op->operands.end());
      for (const tile::Region& region : op->regions) {
        const Values& yielded = region.blocks[0].ops.back().operands;
        waiting.insert(waiting.end(), yielded.begin(), yielded.end());
      }
    }
  }
}

void spell_out_rounding(tile::Function& function, bool& flush_denormals) {
  // The option holds for a whole kernel. Where it has to go, the user's calls flush by hand.
  bool by_hand = false;
  tile::walk(function.body, [&](const Op& op) {
    by_hand |= flush_denormals && op.attrs.has(tile::kRounded) && flushes(function, op);
  });
  flush_denormals &= !by_hand;

  tile::rewrite(function, [&](Builder& b, Op& op) -> std::optional<Values> {
    if (op.attrs.has(tile::kRounded)) {
      op.attrs.erase(tile::kRounded);
      return contracts(op) ? std::optional(Values{rounded_instruction(b, op)}) : std::nullopt;
    }
    if (!by_hand || !flushes(function, op)) return std::nullopt;
    for (Value& operand : op.operands) operand = flushed(b, operand);
    return Values{flushed(b, b.create(op.kind, op.operands, b.type(op.results[0]), op.attrs))};
  });
}

}  // namespace tilefuse::splice
