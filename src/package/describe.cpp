#include "package/describe.h"

#include <iomanip>
#include <map>
#include <sstream>

#include "package/layout.h"

namespace tilefuse::package {
namespace {

std::string needs_of(const Manifest& manifest) {
  std::vector<std::string> needs;
  if (!manifest.cpu.empty()) needs.push_back("a CPU with " + manifest.cpu);
  if (manifest.gpu != 0) needs.push_back(cat("a GPU that runs sm_", manifest.gpu));
  return needs.empty() ? "any CPU" : join(needs, ", and ");
}

std::string range_of(const Size& size) {
  if (size.most == Size().most) return cat(size.name, " from ", size.least, " up");
  return cat(size.name, " from ", size.least, " to ", size.most);
}

std::string line_of(const Port& port, const Manifest& manifest) {
  return cat(port.name, ": ", type_of(port, manifest), port.on_gpu ? " on the GPU" : "",
             port.is_written ? ", changed in place" : "");
}

std::string summary_of(const std::vector<Weight>& weights) {
  std::map<int64_t, int64_t> bytes_at;
  for (const Weight& weight : weights) {
    int64_t& bytes = bytes_at[weight.offset];
    bytes = std::max(bytes, extent_of({weight.dtype, weight.sizes, weight.strides})->end);
  }
  double total = 0;
  for (const auto& [offset, bytes] : bytes_at) total += static_cast<double>(bytes);
  return cat(weights.size(), " tensors, ", std::fixed, std::setprecision(1), total / 1e6, " MB");
}

}  // namespace

std::string describe(const Manifest& manifest, const runtime::Program& program) {
  std::ostringstream out;
  const auto line = [&](const char* label, const std::string& text) {
    out << std::left << std::setw(10) << label << text << '\n';
  };
  line("made by", manifest.made_by);
  line("needs", needs_of(manifest));
  for (const Size& size : manifest.sizes) line("size", range_of(size));
  for (const Port& port : manifest.inputs) line("input", line_of(port, manifest));
  for (const Port& port : manifest.outputs) line("output", line_of(port, manifest));
  for (const Weight& state : manifest.state) {
    line("state", cat(state.name, ": ", state.dtype, '[', join(state.sizes), ']'));
  }
  line("weights", summary_of(manifest.weights));
  line("program", cat(program.steps.size(), " steps, ", program.kernels.size(), " kernels"));
  for (const runtime::Step& step : program.steps) {
    const auto* launch = std::get_if<runtime::Launch>(&step.action);
    if (launch == nullptr || step.kind != runtime::StepKind::User) continue;
    for (const runtime::Config& config : launch->configs) {
      const std::string text = step.name + (config.label.empty() ? "" : ": " + config.label);
      if (out.view().find("kernel    " + text + '\n') == std::string::npos) line("kernel", text);
    }
  }
  return out.str();
}

}  // namespace tilefuse::package
