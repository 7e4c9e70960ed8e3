#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "runtime/cpu_abi.h"
#include "runtime/kernel.h"
#include "runtime/threads.h"

namespace tilefuse::runtime {

/// CPU code loaded into this process. Many threads may launch it at once.
class CpuKernel {
 public:
  using Bounds = cpu_abi::Bounds;

  explicit CpuKernel(const CpuCode& code);
  ~CpuKernel();
  CpuKernel(const CpuKernel&) = delete;
  CpuKernel& operator=(const CpuKernel&) = delete;

  /// Runs every program of `grid`, and throws a UserError if one of them fails.
  ///
  /// `args` has one word per parameter, with the value in its low bytes. `work` is about how many
  /// elements the whole launch handles, and decides whether threads are worth waking; if it is
  /// negative, the code's own estimate per program is used.
  ///
  /// Code that checks bounds needs one of `bounds` per parameter, and runs in a shuffled order.
  void launch(std::span<const uint64_t> args, std::array<int64_t, 3> grid, Threads& threads,
              int64_t work = -1, std::span<const Bounds> bounds = {}) const;

 private:
  struct Image;
  std::unique_ptr<Image> image_;
};

}  // namespace tilefuse::runtime
