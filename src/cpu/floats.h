#pragma once

#include "cpu/code.h"
#include "tile/floats.h"

/// Conversions to and from floats, among them the narrow ones that registers hold as integers.
namespace tilefuse::cpu {

Val float_constant(Code& code, tile::Scalar scalar, double value);

/// The exact value as an F32, or as an F64 if it is one.
Val widen(Val value, tile::Scalar from);

enum class Overflow : uint8_t { ToInfinity, Saturate };

/// Rounds an F32 or an F64 once to `to`, as tile::encode_float does.
Val narrow(Val value, tile::Scalar to, tile::Rounding rounding = tile::Rounding::NearestEven,
           Overflow overflow = Overflow::ToInfinity);

Val int_to_float(Val value, tile::Scalar to, Sign sign);
/// Saturates, and gives 0 for a NaN, as a GPU does.
Val float_to_int(Val value, Ty to, Sign sign);

}  // namespace tilefuse::cpu
