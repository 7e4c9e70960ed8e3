#include "cpu/overlap.h"

#include <map>

#include "cpu/evaluator.h"

namespace tilefuse::cpu {
namespace {

/// The bytes that an affine tile of pointers covers, masked or not.
struct Footprint {
  Val start;
  Vals strides;
  Val begin;
  Val end;
  Val distinct;  ///< Whether no two elements share a byte.
  int bytes;
};

Footprint footprint_of(Context& context, tile::Value pointers) {
  const tile::Type& type = context.type(pointers);
  const tile::Shape loops = loop_shape(type.shape);
  const auto [start, strides] = measure_addresses(context, pointers);
  const int bytes = element_bytes(type.pointee());
  Footprint footprint{start, strides, start, start + bytes, context.code.boolean(true), bytes};
  for (size_t c = loops.size(); c-- > 0;) {
    const Val stride = strides[c];
    const Val reach = stride * (loops[c] - 1);
    footprint.distinct = footprint.distinct & (abs(stride) >= footprint.end - footprint.begin);
    footprint.begin = footprint.begin + min(reach, 0);
    footprint.end = footprint.end + max(reach, 0);
  }
  return footprint;
}

}  // namespace

Val test_overlaps(Context& context, const Nest& nest) {
  std::map<int, Footprint> footprints;
  const auto footprint = [&](const tile::Op* access) -> const Footprint& {
    const tile::Value pointers = access->operands[0];
    if (!footprints.contains(pointers.id))
      footprints[pointers.id] = footprint_of(context, pointers);
    return footprints[pointers.id];
  };

  Val safe = context.code.boolean(true);
  for (const OverlapCheck& check : nest.checks) {
    const Footprint& a = footprint(check.store);
    const Footprint& b = footprint(check.other);
    Val harmless = (a.end <= b.begin) | (b.end <= a.begin);
    if (check.aligned && a.bytes == b.bytes) {
      // An update in place: each element is only touched in its own turn.
      Val same = a.distinct & equal(a.start, b.start);
      for (size_t i = 0; i < a.strides.size(); ++i) same = same & equal(a.strides[i], b.strides[i]);
      harmless = harmless | same;
    }
    safe = safe & harmless;
  }
  return safe;
}

}  // namespace tilefuse::cpu
