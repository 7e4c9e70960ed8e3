#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>

namespace tilefuse {

/// The element type of a tensor. A Bool takes one byte.
enum class DType : uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F8E4M3,
  F8E5M2,
  F16,
  BF16,
  F32,
  F64,
};

int size_of(DType type);
bool is_float(DType type);
bool is_signed_int(DType type);
bool is_unsigned_int(DType type);
inline bool is_int(DType type) { return is_signed_int(type) || is_unsigned_int(type); }

/// PyTorch's name for the type, such as "float32".
std::string_view name_of(DType type);
std::optional<DType> dtype_named(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType type);

}  // namespace tilefuse
