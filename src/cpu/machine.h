#pragma once

#include <cstdint>
#include <string>

#include "cpu/compile.h"

namespace llvm {
class Module;
}

namespace tilefuse::cpu {

/// Gives an empty module the target's triple and data layout.
void set_target(llvm::Module& module, const Target& target);

/// A function with this attribute is not scheduled again, which would part its loads from their
/// uses and cost registers.
inline constexpr const char* kKeepsOrder = "tilefuse-keeps-order";

enum class Output : uint8_t { Object, Assembly };

/// Runs LLVM's passes and its code generator.
std::string generate_machine_code(llvm::Module& module, const Target& target, Output output);

}  // namespace tilefuse::cpu
