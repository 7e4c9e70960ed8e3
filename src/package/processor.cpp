#include "package/processor.h"

#include <algorithm>

#include "runtime/cuda/device.h"

namespace tilefuse::package {

bool has_instruction_set(std::string_view name) {
#if defined(__x86_64__)
  if (name == "avx512") return __builtin_cpu_supports("x86-64-v4");
  if (name == "avx2") return __builtin_cpu_supports("x86-64-v3");
  return name == "sse2";
#else
  return name == "neon";
#endif
}

std::string best_instruction_set() {
  return *std::find_if(kInstructionSets.rbegin(), kInstructionSets.rend(), has_instruction_set);
}

int gpu_architecture(int index) {
  constexpr int kMajor = 75;
  constexpr int kMinor = 76;
  const runtime::CudaDevice& device = runtime::CudaDevice::get(index);
  return 10 * device.attribute(kMajor) + device.attribute(kMinor);
}

bool runs_gpu_code(int given, int wanted) {
  // From sm_90 on, Triton uses instructions that only that very architecture has.
  constexpr int kFirstSpecific = 90;
  if (wanted >= kFirstSpecific) return given == wanted;
  return given / 10 == wanted / 10 && given >= wanted;
}

}  // namespace tilefuse::package
