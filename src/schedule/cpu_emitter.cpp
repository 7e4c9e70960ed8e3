#include "schedule/cpu_emitter.h"

#include <algorithm>

#include "symbolic/analysis.h"
#include "tile/attributes.h"

namespace tilefuse::schedule {

using sym::Expr;
using tile::OpKind;
using tile::Value;

void TileEmitter::bind_tile() {
  for (int k = 0; k < tile_.size(); ++k) {
    tile::Shape line(shape_.size(), 1);
    line[k] = shape_[k];
    bind(tile_[k].axis.id, b().apply(OpKind::AddI, {tile_[k].start, b().iota(line, k)}));
  }
}

// What is linear in the tile's axes becomes strides. The rest is added to that.
Value TileEmitter::address(Value base, const Expr& offset) {
  const sym::LinearForm form = sym::linear_form(offset);
  Expr rest = offset;
  tile::Values strides;
  tile::Shape shape(shape_.size(), 1);
  for (size_t k = 0; k < tile_.size(); ++k) {
    const Expr stride = form.stride_of(tile_[k].axis.index());
    strides.push_back(index(stride));
    if (stride == 0) continue;
    shape[k] = shape_[k];
    rest += -stride * tile_[k].axis.index();
    base = b().add_ptr(base, b().apply(OpKind::MulI, {tile_[k].start, strides.back()}));
  }
  if (rest == offset) return Emitter::address(base, rest);
  const Value extra = index(rest);
  if (b().type(extra).is_tile()) return b().add_ptr(b().strided(base, strides, shape), extra);
  return b().strided(b().add_ptr(base, extra), strides, shape);
}

void mark_restrict(Kernel& kernel) {
  for (size_t i = 0; i < kernel.arguments.size(); ++i) {
    // Memory that is read as two types has two parameters.
    if (kernel.arguments[i].kind == Argument::Kind::Pointer &&
        std::ranges::count(kernel.arguments, kernel.arguments[i]) == 1) {
      kernel.module.kernel().param_attrs[i].set(tile::kRestrict, int64_t{1});
    }
  }
}

}  // namespace tilefuse::schedule
