#pragma once

#include <cstdint>

namespace tilefuse::runtime {

/// The host's thread pool. The runtime starts no threads of its own.
class Threads {
 public:
  /// Handles the indices from `begin` up to `end`. It must not throw.
  using Task = void (*)(int64_t begin, int64_t end, void* context);

  virtual ~Threads() = default;

  virtual int count() const = 0;
  /// Runs `task` over disjoint ranges that cover 0 up to `total`, and returns when all are done.
  virtual void parallel_for(int64_t total, Task task, void* context) = 0;
};

/// Runs everything on the caller.
class CallingThread final : public Threads {
 public:
  int count() const override { return 1; }
  void parallel_for(int64_t total, Task task, void* context) override { task(0, total, context); }
};

}  // namespace tilefuse::runtime
