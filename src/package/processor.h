#pragma once

#include <array>
#include <string>
#include <string_view>

namespace tilefuse::package {

/// What a package can be made for. Of those that one machine runs, the best comes last.
inline constexpr std::array kInstructionSets{"sse2", "avx2", "avx512", "neon"};

/// Whether this machine runs code for one of them.
bool has_instruction_set(std::string_view name);
/// The best of those that it has.
std::string best_instruction_set();

/// Such as 90 for sm_90. Throws a UserError if there is no such GPU.
int gpu_architecture(int index);
/// Whether a GPU of architecture `given` runs code that was compiled for `wanted`.
bool runs_gpu_code(int given, int wanted);

}  // namespace tilefuse::package
