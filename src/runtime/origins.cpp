#include "runtime/origins.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace tilefuse::runtime {

std::string describe(const Origin& origin) {
  // A model that is made of PyTorch's modules alone has no line of the user's.
  if (origin.file.empty()) return origin.module.empty() ? "" : " in the module " + origin.module;
  return cat(" at ", origin.file, ':', origin.line, origin.module.empty() ? "" : ", in ",
             origin.module);
}

std::string describe_origins(const Program& program, const Step& step) {
  using Line = std::pair<std::string, std::vector<std::string>>;
  std::vector<Line> lines;
  for (size_t i = 0; i < std::min(step.ops.size(), step.calls.size()); ++i) {
    const std::string place = describe(program.origins.at(step.calls[i]));
    auto line = std::ranges::find(lines, place, &Line::first);
    if (line == lines.end()) line = lines.insert(line, {place, {}});
    if (std::ranges::count(line->second, step.ops[i]) == 0) line->second.push_back(step.ops[i]);
  }
  std::string text;
  for (const auto& [place, ops] : lines) text += cat("\n  ", join(ops), place);
  return text;
}

}  // namespace tilefuse::runtime
