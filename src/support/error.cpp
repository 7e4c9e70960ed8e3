#include "support/error.h"

#include <string_view>

namespace tilefuse {

void throw_internal(const char* file, int line, const std::string& message) {
  std::string_view path = file;
  if (const size_t root = path.rfind("src/"); root != std::string_view::npos) {
    path.remove_prefix(root);
  }
  throw InternalError(cat("this is a bug in Tilefuse (", path, ":", line, "): ", message));
}

}  // namespace tilefuse
