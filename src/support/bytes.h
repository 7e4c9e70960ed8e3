#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace tilefuse {

/// The T that lies `offset` bytes in, aligned or not. Gives nothing if it would reach past the end.
template <typename T>
std::optional<T> read_at(std::string_view bytes, uint64_t offset) {
  if (offset > bytes.size() || sizeof(T) > bytes.size() - offset) return std::nullopt;
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

}  // namespace tilefuse
