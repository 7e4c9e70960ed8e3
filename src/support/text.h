#pragma once

#include <sstream>
#include <string>
#include <string_view>

namespace tilefuse {

/// The parts, streamed one after another.
template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream out;
  ((out << parts), ...);
  return out.str();
}

/// The items of a range, streamed with a separator between them.
template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream out;
  std::string_view before;
  for (const auto& item : items) {
    out << before << item;
    before = separator;
  }
  return out.str();
}

}  // namespace tilefuse
