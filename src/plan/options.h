#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cpu/compile.h"
#include "runtime/program.h"
#include "runtime/store.h"
#include "support/device.h"

namespace tilefuse::plan {

struct Inspection;

/// Which values make a call raise.
enum class NanCheck : uint8_t { Off, Nan, NanAndInfinity };

/// The narrowest type in which the user lets PyTorch's CPU library multiply float32.
enum class Float32Math : uint8_t { Exact, Tf32, Bf16 };

struct Options {
  /// Whether an op that would fall back to the host is an error.
  bool strict = false;
  /// Whether users' kernels take in their neighbours.
  bool kernel_fusion = true;
  /// Whether every fusion is timed against its parts, and not only the risky ones.
  bool benchmark_fusion = false;
  /// Whether results must repeat, so that no timing may choose between ways that round differently.
  bool deterministic = false;
  /// How many CPU threads compile kernels, and later run them.
  int threads = 1;
  /// Gives CPU tensors the GPU's schedules too, so that their values can be checked with no GPU.
  bool gpu_schedules = false;
  /// Whether CPU matmuls are generated. If it is not set, they are where that is the faster way.
  std::optional<bool> own_matmuls = {};
  Float32Math matmul_math = Float32Math::Exact;
  Float32Math convolution_math = Float32Math::Exact;
  /// Whether the graph is the forward or the backward pass of training.
  bool trains = false;
  /// Whether the Program is for a package, which has no PyTorch and no compiler to call.
  bool standalone = false;
  cpu::Target cpu_target = cpu::Target::host();
  /// Such as 90 for sm_90. If it is 0, each device is asked.
  int gpu_architecture = 0;
  /// If it is set, it is given the text of each stage, under the stage's name.
  std::function<void(const std::string& stage, const std::string& text)> observe;
  /// If it is set, it remembers which configs of users' kernels were fastest.
  std::shared_ptr<runtime::TuningCache> tuning;
  /// If it is set, it keeps the machine code of CPU kernels.
  std::shared_ptr<const runtime::Store> store;
  NanCheck nan_check = NanCheck::Off;
  /// If it is set, it is given what a report needs beyond the Program.
  Inspection* inspection = nullptr;
  /// If it is set, the inputs at these positions and all constants are the same in every call.
  std::optional<std::vector<int>> frozen = {};
  /// The inputs at these positions may be written over. A check for NaN needs them as they were.
  std::vector<int> spare = {};

  bool schedules_for_gpu(Device device) const { return gpu_schedules || !device.is_cpu(); }
};

}  // namespace tilefuse::plan
