#include "plan/register_pressure.h"

#include <algorithm>
#include <numeric>

#include "support/text.h"

namespace tilefuse::plan {
namespace {

// The slow paths of sine and cosine keep a few words on the stack, and hardly ever run.
constexpr int kHarmlessStackBytes = 64;
// Past this, a multiprocessor holds too few warps to hide the latency of memory.
constexpr int kManyRegisters = 128;

const runtime::CudaCode* cuda_code(const runtime::Kernel& kernel) {
  return std::get_if<runtime::CudaCode>(&kernel.code);
}

bool is_strained(const runtime::Kernel& kernel) {
  return spills(kernel) || (cuda_code(kernel) && cuda_code(kernel)->registers > kManyRegisters);
}

// In the whole program.
int spilled_bytes(const runtime::Kernel& kernel) {
  return spills(kernel) ? cuda_code(kernel)->spills * cuda_code(kernel)->num_warps : 0;
}

std::string describe(const runtime::Kernel& kernel) {
  const runtime::CudaCode& code = *cuda_code(kernel);
  return cat(code.num_warps, " warps: ", code.registers, " registers",
             spills(kernel) ? cat(" and ", code.spills, " bytes spilled") : "");
}

}  // namespace

bool spills(const runtime::Kernel& kernel) {
  return cuda_code(kernel) != nullptr && cuda_code(kernel)->spills > kHarmlessStackBytes;
}

std::vector<Relieved> compile_with_relief(KernelCompiler& compiler, std::vector<KernelJob> jobs) {
  const std::vector<int> first = compiler.compile(jobs);
  std::vector<int> best = first;
  const auto kernel = [&](int position) -> const auto& { return compiler.kernels()[position]; };

  std::vector<size_t> open(jobs.size());
  std::iota(open.begin(), open.end(), 0);
  while (true) {
    std::erase_if(open, [&](size_t i) {
      return jobs[i].options.num_warps >= jobs[i].most_warps || !is_strained(kernel(best[i]));
    });
    if (open.empty()) break;
    std::vector<KernelJob> again;
    for (const size_t i : open) {
      jobs[i].options.num_warps *= 2;
      again.push_back(jobs[i]);
    }
    const std::vector<int> positions = compiler.compile(again);
    // More warps also leave each thread fewer registers, which can make it worse.
    std::vector<size_t> improved;
    for (size_t k = 0; k < open.size(); ++k) {
      if (spilled_bytes(kernel(positions[k])) > spilled_bytes(kernel(best[open[k]]))) continue;
      best[open[k]] = positions[k];
      improved.push_back(open[k]);
    }
    open = std::move(improved);
  }

  std::vector<Relieved> results;
  for (size_t i = 0; i < jobs.size(); ++i) {
    results.push_back({best[i]});
    if (best[i] == first[i]) continue;
    results.back().note =
        cat(describe(kernel(best[i])), ", in place of ", describe(kernel(first[i])));
  }
  return results;
}

}  // namespace tilefuse::plan
