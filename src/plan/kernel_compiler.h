#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/compiler.h"
#include "plan/options.h"
#include "runtime/program.h"
#include "runtime/store.h"
#include "support/device.h"
#include "tile/ir.h"

namespace tilefuse::plan {

/// One variant of a kernel, ready for a code generator.
struct KernelJob {
  tile::Module module;
  std::vector<int> arguments;  ///< For each of its parameters, the launch argument that it takes.
  Device device;
  /// Its text and device are filled in from the above. A CPU heeds only `contract`.
  cuda::Request options;
  /// If it is set, `options.ttir` goes to Triton unread, and takes the place of `module`.
  std::optional<std::vector<runtime::Param>> verbatim_params = {};
  /// If it is short of registers, it may be given up to this many warps.
  int most_warps = 0;

  std::string text() const;
};

/// Makes the variants of one Launch step.
class LaunchSource {
 public:
  virtual ~LaunchSource() = default;

  /// Gives nothing if that config cannot run.
  virtual std::optional<KernelJob> job(int config, const runtime::VariantKey& key) = 0;
};

/// Compiles each distinct kernel once.
class KernelCompiler {
 public:
  KernelCompiler(std::shared_ptr<cuda::Compiler> cuda, const Options& options)
      : cuda_(std::move(cuda)),
        threads_(options.threads),
        store_(options.store),
        cpu_target_(options.cpu_target),
        gpu_architecture_(options.gpu_architecture) {}

  /// Compiles the jobs side by side, and returns the position of each in `kernels()`.
  std::vector<int> compile(const std::vector<KernelJob>& jobs);
  const std::vector<runtime::Kernel>& kernels() const { return kernels_; }

 private:
  std::shared_ptr<cuda::Compiler> cuda_;
  int threads_;
  std::shared_ptr<const runtime::Store> store_;
  cpu::Target cpu_target_;
  int gpu_architecture_;
  std::unordered_map<std::string, int> positions_;
  std::vector<runtime::Kernel> kernels_;
};

}  // namespace tilefuse::plan
