#pragma once

#include "runtime/executable.h"

namespace tilefuse::runtime {

/// Gives each step a range of its name in PyTorch's profiler.
class TorchProfiler final : public StepObserver {
 public:
  void around(int step, Frame& frame, const std::function<void()>& run) override;
  bool allows_graphs() const override { return true; }
};

}  // namespace tilefuse::runtime
