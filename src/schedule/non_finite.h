#pragma once

#include <functional>

#include "tile/builder.h"

/// The code of the NaN check, which generated kernels and users' kernels share.
namespace tilefuse::schedule {

/// Whether the check handles values of this type.
bool can_watch(tile::Scalar scalar);

/// Values that a kernel is storing.
struct Stored {
  tile::Value pointers;
  tile::Value values;
  tile::Value mask;  ///< Null if all lanes are stored.

  // These are asked for only on the path that is taken when something is found.
  /// Of each pointer, in elements, as I64s.
  std::function<tile::Value(tile::Builder&)> offsets;
  /// If it is set: for each value, a runtime::Finding's `blame` as an I32.
  std::function<tile::Value(tile::Builder&)> blame = {};
};

/// Adds the NaNs and infinities in `stored` to the runtime::Finding that `finding` points to. A
/// tile with none costs a comparison for each value, and one reduction.
void watch_store(tile::Builder& b, const Stored& stored, tile::Value finding,
                 bool ignores_infinity);

/// Which values are NaN, or which are either NaN or infinite.
tile::Value is_non_finite(tile::Builder& b, tile::Value values, bool ignores_infinity);

}  // namespace tilefuse::schedule
