#pragma once

#include <functional>
#include <span>

#include "tile/builder.h"

/// The code of the NaN check, which generated kernels and users' kernels share.
namespace tilefuse::schedule {

/// Whether the check handles values of this type.
bool can_watch(tile::Scalar scalar);

/// Values that a kernel is storing.
struct Stored {
  tile::Value pointers;
  tile::Value values;
  tile::Value mask;     ///< Null if all lanes are stored.
  tile::Value finding;  ///< Points to the runtime::Finding that counts them.
  bool ignores_infinity = false;

  // These are asked for only on the path that is taken when something is found.
  /// Of each pointer, in elements, as I64s.
  std::function<tile::Value(tile::Builder&)> offsets;
  /// If it is set: for each value, a runtime::Finding's `blame` as an I32.
  std::function<tile::Value(tile::Builder&)> blame = {};
};

/// Adds the NaNs and infinities among each of these to its finding. If there are none, that costs a
/// comparison for each value, and one reduction for each shape of tile.
void watch_stores(tile::Builder& b, std::span<const Stored> stores);

/// Which values are NaN, or which are either NaN or infinite.
tile::Value is_non_finite(tile::Builder& b, tile::Value values, bool ignores_infinity);

}  // namespace tilefuse::schedule
