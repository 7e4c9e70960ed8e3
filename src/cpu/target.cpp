#include "cpu/compile.h"

namespace tilefuse::cpu {

Target Target::sse2() { return {"x86_64-unknown-linux-gnu", "x86-64", "+sse2"}; }

Target Target::avx2() { return {"x86_64-unknown-linux-gnu", "x86-64-v3", "+avx,+avx2,+f16c,+fma"}; }

Target Target::avx512() {
  return {"x86_64-unknown-linux-gnu", "x86-64-v4",
          "+avx,+avx2,+avx512bw,+avx512dq,+avx512f,+avx512vl,+f16c,+fma"};
}

Target Target::neon() { return {"aarch64-unknown-linux-gnu", "generic", "+neon"}; }

bool Target::is_x86() const { return triple.starts_with("x86_64"); }

// No other maker has SSE4a.
bool Target::is_amd() const { return has("sse4a"); }

bool Target::has(std::string_view feature) const {
  return ("," + features + ",").find(",+" + std::string(feature) + ",") != std::string::npos;
}

int Target::vector_bytes() const { return has("avx512bw") ? 64 : has("avx2") ? 32 : 16; }

int Target::vector_registers() const { return is_x86() && !has("avx512bw") ? 16 : 32; }

}  // namespace tilefuse::cpu
