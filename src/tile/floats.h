#pragma once

#include <cstdint>

#include "tile/type.h"

/// The bits of every float type. A double holds any value of any of them exactly.
namespace tilefuse::tile {

enum class Rounding : uint8_t { NearestEven, TowardZero };

double decode_float(Scalar scalar, uint64_t bits);

/// A value past the type's range becomes infinity, or NaN in a type that has no infinity, unless
/// it is rounded toward zero. A NaN keeps the leading bits of its payload.
uint64_t encode_float(Scalar scalar, double value, Rounding rounding = Rounding::NearestEven);

inline double round_float(Scalar scalar, double value, Rounding rounding = Rounding::NearestEven) {
  return decode_float(scalar, encode_float(scalar, value, rounding));
}

double largest_float(Scalar scalar);

}  // namespace tilefuse::tile
