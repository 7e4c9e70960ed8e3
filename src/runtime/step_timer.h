#pragma once

#include <map>
#include <vector>

#include "runtime/executable.h"

namespace tilefuse::runtime {

/// Times each step of a call by itself. On a GPU, a step starts from an empty cache.
class StepTimer final : public StepObserver {
 public:
  explicit StepTimer(const Program& program);

  void around(int step, Frame& frame, const std::function<void()>& run) override;
  bool allows_graphs() const override { return false; }

  /// By step. It is 0 for one that did not run.
  const std::vector<double>& seconds() const { return seconds_; }

 private:
  std::vector<double> seconds_;
  std::map<int, Tensor> ballast_;  ///< By GPU: what is cleared to empty its cache.
};

}  // namespace tilefuse::runtime
