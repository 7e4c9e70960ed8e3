#pragma once

#include <array>
#include <span>
#include <vector>

#include "runtime/cpu_abi.h"
#include "runtime/kernel.h"
#include "runtime/threads.h"

namespace tilefuse::runtime {

/// A loaded kernel.
struct CpuEntry {
  cpu_abi::Entry entry = nullptr;
  cpu_abi::Info info = {};
  std::vector<CpuCode::Failure> failures;
};

/// As for CpuKernel::launch.
struct CpuLaunch {
  std::span<const uint64_t> args;
  std::array<int64_t, 3> grid;
  std::span<const cpu_abi::Bounds> bounds;
  int64_t work;
};

/// Shares the grid's programs among threads, serves their calls, and reports the first failure.
void run_programs(const CpuEntry& kernel, const CpuLaunch& launch, Threads& threads);

}  // namespace tilefuse::runtime
