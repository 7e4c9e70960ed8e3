#include "tile/floats.h"

#include <bit>
#include <limits>

#include "support/error.h"
#include "support/floats.h"

namespace tilefuse::tile {
namespace {

FloatFormat format_of(Scalar scalar) {
  switch (scalar) {
    case Scalar::F8E4M3: return kF8E4M3;
    case Scalar::F8E5M2: return kF8E5M2;
    case Scalar::F8E4M3FNUZ: return kF8E4M3Fnuz;
    case Scalar::F8E5M2FNUZ: return kF8E5M2Fnuz;
    case Scalar::F16: return kF16;
    case Scalar::BF16: return kBF16;
    case Scalar::F32: return kF32;
    default: TF_FAIL(name_of(scalar), " is not a narrow float type");
  }
}

}  // namespace

double decode_float(Scalar scalar, uint64_t bits) {
  return scalar == Scalar::F64 ? std::bit_cast<double>(bits) : format_of(scalar).decode(bits);
}

uint64_t encode_float(Scalar scalar, double value, Rounding rounding) {
  if (scalar == Scalar::F64) return std::bit_cast<uint64_t>(value);
  return format_of(scalar).encode(value, rounding == Rounding::TowardZero);
}

double largest_float(Scalar scalar) {
  if (scalar == Scalar::F64) return std::numeric_limits<double>::max();
  return decode_float(scalar, format_of(scalar).largest());
}

}  // namespace tilefuse::tile
