#include "runtime/scalar.h"

#include <bit>
#include <cstring>

#include "support/floats.h"
#include "symbolic/function.h"

namespace tilefuse::runtime {
namespace {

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
    case ParamType::F16: return kF16.encode(sym::real_value(value));
    case ParamType::BF16: return kBF16.encode(sym::real_value(value));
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
    case DType::F8E4M3: return sym::real_bits(kF8E4M3.decode(load<uint8_t>(element)));
    case DType::F8E5M2: return sym::real_bits(kF8E5M2.decode(load<uint8_t>(element)));
    case DType::F16: return sym::real_bits(kF16.decode(load<uint16_t>(element)));
    case DType::BF16: return sym::real_bits(kBF16.decode(load<uint16_t>(element)));
    case DType::F32: return sym::real_bits(load<float>(element));
  }
  TF_FAIL("unknown type");
}

}  // namespace tilefuse::runtime
