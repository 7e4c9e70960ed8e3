#pragma once

#include <string>

#include "runtime/kernel.h"
#include "tile/ir.h"

namespace tilefuse::cpu {

/// The processor that code is made for, in LLVM's words.
struct Target {
  std::string triple;
  std::string cpu;
  std::string features;

  static Target host();
  /// The width of the vector registers that kernels use.
  int vector_bytes() const;
};

struct Options {
  Target target = Target::host();
  /// Whether a multiply and an add may become one fused multiply-add.
  bool contract = false;
};

/// Turns a kernel into vector code. Many threads may compile at once.
runtime::CpuCode compile(const tile::Module& module, const Options& options);

/// The same code as assembly text.
std::string compile_to_assembly(const tile::Module& module, const Options& options);

}  // namespace tilefuse::cpu
