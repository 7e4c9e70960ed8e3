#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/kernel.h"
#include "tile/ir.h"

namespace tilefuse::cpu {

/// The processor that code is made for, in LLVM's words.
struct Target {
  std::string triple;
  std::string cpu;
  std::string features;

  static Target host();
  /// Any Linux machine with that instruction set.
  static Target sse2();
  static Target avx2();
  static Target avx512();
  static Target neon();

  bool is_x86() const;
  bool is_amd() const;
  /// Whether `features` turns this one on by name.
  bool has(std::string_view feature) const;
  /// The width and number of the vector registers that kernels use.
  int vector_bytes() const;
  int vector_registers() const;
};

struct Options {
  Target target = Target::host();
  /// Whether a multiply and an add may become one fused multiply-add.
  bool contract = false;
  /// Whether each access is checked against the bounds that the launch gives.
  bool check_bounds = false;
};

/// Turns a kernel into vector code. Many threads may compile at once.
runtime::CpuCode compile(const tile::Module& module, const Options& options);

/// The same code as assembly text.
std::string compile_to_assembly(const tile::Module& module, const Options& options);

/// The accesses that `check_bounds` lets through, because their pointers come from memory or from
/// integers. Each reads like "load (model.py:12, in kernel f)".
std::vector<std::string> unchecked_accesses(const tile::Module& module);

}  // namespace tilefuse::cpu
