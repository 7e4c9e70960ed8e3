#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "graph/layout.h"
#include "runtime/program.h"
#include "support/device.h"

namespace tilefuse::graph {

/// One config of a user's kernel, as Triton's front end gives it for one specialization.
struct KernelText {
  std::string ttir;
  /// One per parameter of the TTIR. Its `argument` is the position of the node's operand. An
  /// integer that Triton has compiled in, because it is 1, has no parameter.
  std::vector<runtime::Param> params;

  // Triton's launch options, as in cuda::Request. A CPU heeds only `contract`.
  int num_warps = 4;
  int num_stages = 3;
  int num_ctas = 1;
  int max_registers = 0;
  bool contract = false;
  bool flush_denormals = false;
  bool cooperative = false;
  std::string other_options;
};

/// A user's kernel with its compile-time arguments. Reading it is Triton's job, so the Python layer
/// implements this. It may be used on any thread, with or without the GIL.
class KernelSource {
 public:
  virtual ~KernelSource() = default;

  /// `key` has one entry per operand. A key of zeros gives the general variant, which assumes only
  /// that symbolic integers fit in 32 bits. Asking for the same text again is cheap.
  virtual KernelText text(int config, const runtime::VariantKey& key) const = 0;
};

/// A launch of a user's Triton kernel.
///
/// A View operand is a pointer to the view's first element, through which the kernel may reach any
/// byte of that tensor. A Scalar operand is a number. There is one result for each tensor that the
/// kernel writes, which overwrites it.
struct UserKernel {
  /// What holds for one operand in every config and variant.
  struct Argument {
    std::string name;
    runtime::Specialize specialize = runtime::Specialize::Nothing;
    bool read = false;
    bool written = false;
    bool reset_to_zero = false;  ///< Before each trial of a config.
  };

  struct Config {
    std::string label;
    std::array<Expr, 3> grid;
    /// Whether it may run. A constexpr flag that depends on sizes makes one config per value.
    Expr enabled = 1;
  };

  std::string name;
  Device device;
  std::shared_ptr<const KernelSource> source;
  std::vector<Argument> arguments;
  std::vector<Config> configs;

  /// Configs are timed once for each value of `tuning_key`. Launches of one `identity` share the
  /// results, across processes too.
  Exprs tuning_key;
  std::string identity;

  /// Whether it follows pointers that it loads from memory. The graph's inputs are then among its
  /// written operands, with no parameter, and nothing may be fused into it.
  bool is_barrier = false;
};

}  // namespace tilefuse::graph
