#include "schedule/non_finite.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "runtime/findings.h"

namespace tilefuse::schedule {
namespace {

using runtime::Finding;
using tile::Builder;
using tile::OpKind;
using tile::Scalar;
using tile::Value;
using tile::Values;

Value fold(Builder& b, OpKind op, Value x) {
  const auto combine = [op](Builder& inner, const Values& pair) {
    return Values{inner.apply(op, pair)};
  };
  while (b.type(x).is_tile()) x = b.reduce({x}, b.type(x).rank() - 1, combine)[0];
  return x;
}

Value search(Builder& b, const Stored& stored) {
  // A value that is stored through many pointers counts once for each.
  const Value everywhere = b.broadcast(b.integer(Scalar::I1, 1), b.type(stored.pointers).shape);
  const Value found =
      b.apply(OpKind::AndI, {is_non_finite(b, stored.values, stored.ignores_infinity), everywhere});
  return stored.mask ? b.apply(OpKind::AndI, {found, stored.mask}) : found;
}

void record(Builder& b, const Stored& stored) {
  // Searching again spares the usual path keeping a tile for this one.
  const Value found = search(b, stored);
  // Folds the I64s `terms` where something was found, and then into a field of the finding.
  const auto update = [&](size_t field, OpKind op, Value terms) {
    const Value total = fold(b, op, b.select(found, terms, b.integer(Scalar::I64, 0)));
    const Value word = b.integer(Scalar::I32, static_cast<int64_t>(field / sizeof(int64_t)));
    b.atomic(op == OpKind::AddI ? "add" : "max", b.add_ptr(stored.finding, word), total);
  };
  update(offsetof(Finding, count), OpKind::AddI, b.integer(Scalar::I64, 1));
  const Value is_nan = is_non_finite(b, stored.values, /*ignores_infinity=*/true);
  update(offsetof(Finding, nans), OpKind::AddI, b.convert(OpKind::ExtUI, is_nan, Scalar::I64));
  const Value farthest = b.integer(Scalar::I64, Finding::kFarthest);
  update(offsetof(Finding, nearness), OpKind::MaxSI,
         b.apply(OpKind::SubI, {farthest, stored.offsets(b)}));
  if (stored.blame) {
    update(offsetof(Finding, blame), OpKind::MaxSI,
           b.convert(OpKind::ExtUI, stored.blame(b), Scalar::I64));
  }
}

}  // namespace

bool can_watch(Scalar scalar) { return is_float(scalar) && bit_width(scalar) >= 16; }

Value is_non_finite(Builder& b, Value values, bool ignores_infinity) {
  if (bit_width(b.type(values).scalar) < 32) values = b.convert(OpKind::ExtF, values, Scalar::F32);
  if (ignores_infinity) return b.compare(tile::FloatPredicate::Une, values, values);
  return b.compare(tile::FloatPredicate::Uge, b.apply(OpKind::AbsF, {values}),
                   b.real(b.type(values).scalar, HUGE_VAL));
}

void watch_stores(Builder& b, std::span<const Stored> stores) {
  if (stores.empty()) return;
  // On a GPU each reduction makes all warps wait for each other, so tiles are merged first.
  Values merged;
  for (const Stored& stored : stores) {
    const Value found = search(b, stored);
    const auto alike =
        std::ranges::find_if(merged, [&](Value other) { return b.type(other) == b.type(found); });
    if (alike == merged.end()) {
      merged.push_back(found);
    } else {
      *alike = b.apply(OpKind::OrI, {*alike, found});
    }
  }
  Value any = b.integer(Scalar::I32, 0);
  for (const Value found : merged) {
    any = b.apply(OpKind::OrI,
                  {any, fold(b, OpKind::MaxSI, b.convert(OpKind::ExtUI, found, Scalar::I32))});
  }
  const auto report = [&](Builder& inner, const Values&) {
    for (const Stored& stored : stores) record(inner, stored);
    return Values{};
  };
  b.branch(b.compare(tile::IntPredicate::Sgt, any, b.integer(Scalar::I32, 0)), report, {});
}

}  // namespace tilefuse::schedule
