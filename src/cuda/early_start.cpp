#include "cuda/early_start.h"

#include <string_view>

namespace tilefuse::cuda {
namespace {

constexpr int kHopper = 90;
constexpr std::string_view kHandshake =
    R"(%tilefuse.handshake = tt.elementwise_inline_asm )"
    R"("griddepcontrol.wait; griddepcontrol.launch_dependents; // $0" )"
    R"({constraints = "=r,~{memory}", packed_element = 1 : i32, pure = false} -> i32)"
    "\n";

std::optional<size_t> start_of_body(std::string_view ttir) {
  for (size_t begin = 0, end = 0; (end = ttir.find('\n', begin)) != ttir.npos; begin = end + 1) {
    const std::string_view line = ttir.substr(begin, end - begin);
    if (line.ends_with('{') &&
        line.substr(line.find_first_not_of(' ')).starts_with("tt.func public ")) {
      return end + 1;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> starting_early(std::string ttir, int architecture, bool cooperative) {
  if (architecture < kHopper || cooperative || ttir.find("griddepcontrol") != ttir.npos) {
    return std::nullopt;
  }
  const std::optional<size_t> body = start_of_body(ttir);
  if (!body) return std::nullopt;
  ttir.insert(*body, kHandshake);
  return ttir;
}

}  // namespace tilefuse::cuda
