#include "runtime/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "symbolic/function.h"

namespace tilefuse::runtime {
namespace {

/// A float type that C++ lacks.
struct SmallFloat {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity = true;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t sign_bit() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
  uint64_t one() const { return uint64_t{1} << fraction_bits; }
  uint64_t infinity() const { return sign_bit() - one(); }
};

constexpr SmallFloat kHalf{5, 10};
constexpr SmallFloat kBFloat{8, 7};
constexpr SmallFloat kE5M2{5, 2};
constexpr SmallFloat kE4M3{4, 3, false};

/// Rounds to nearest, ties to even.
uint64_t narrow(SmallFloat type, double value) {
  const uint64_t sign = std::signbit(value) ? type.sign_bit() : 0;
  if (std::isnan(value)) return type.infinity() | type.one() / 2;
  if (std::isinf(value)) return sign | type.infinity();
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - type.bias());
  const double units = std::nearbyint(std::ldexp(std::abs(value), type.fraction_bits - exponent));
  // The leading one, or a carry out of the fraction, adds itself to the exponent.
  const uint64_t bits = (exponent + type.bias() - 1) * type.one() + static_cast<uint64_t>(units);
  return sign | std::min(bits, type.infinity());
}

double widen(SmallFloat type, uint64_t bits) {
  const uint64_t magnitude = bits & (type.sign_bit() - 1);
  const uint64_t largest = type.has_infinity ? type.infinity() : type.sign_bit() - 2;
  if (magnitude > largest) return std::numeric_limits<double>::quiet_NaN();
  const int exponent = static_cast<int>(magnitude >> type.fraction_bits);
  const uint64_t units = (magnitude & (type.one() - 1)) + (exponent > 0 ? type.one() : 0);
  double value = std::ldexp(units, std::max(exponent, 1) - type.bias() - type.fraction_bits);
  if (type.has_infinity && magnitude == largest) value = std::numeric_limits<double>::infinity();
  return (bits & type.sign_bit()) != 0 ? -value : value;
}

template <typename T>
T load(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

}  // namespace

uint64_t encode_param(ParamType type, int64_t value) {
  switch (type) {
    case ParamType::I1: return value != 0 ? 1 : 0;
    case ParamType::F16: return narrow(kHalf, sym::real_value(value));
    case ParamType::BF16: return narrow(kBFloat, sym::real_value(value));
    case ParamType::F32: return std::bit_cast<uint32_t>(static_cast<float>(sym::real_value(value)));
    default: return static_cast<uint64_t>(value);
  }
}

int64_t decode_element(DType type, const std::byte* element) {
  switch (type) {
    case DType::Bool: return load<uint8_t>(element) != 0 ? 1 : 0;
    case DType::I8: return load<int8_t>(element);
    case DType::I16: return load<int16_t>(element);
    case DType::I32: return load<int32_t>(element);
    case DType::U8: return load<uint8_t>(element);
    case DType::U16: return load<uint16_t>(element);
    case DType::U32: return load<uint32_t>(element);
    case DType::I64:
    case DType::U64:
    case DType::F64: return load<int64_t>(element);
    case DType::F8E4M3: return sym::real_bits(widen(kE4M3, load<uint8_t>(element)));
    case DType::F8E5M2: return sym::real_bits(widen(kE5M2, load<uint8_t>(element)));
    case DType::F16: return sym::real_bits(widen(kHalf, load<uint16_t>(element)));
    case DType::BF16: return sym::real_bits(widen(kBFloat, load<uint16_t>(element)));
    case DType::F32: return sym::real_bits(load<float>(element));
  }
  TF_FAIL("unknown type");
}

}  // namespace tilefuse::runtime
