#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <thread>

#include "runtime/threads.h"

namespace tilefuse::package {

/// The cores that this process may use, within its container's quota. Hyperthreads count once.
int available_cores();

/// Workers that spin briefly between jobs, and then sleep. They serve one caller at a time, and
/// another caller does its work by itself meanwhile. So does every caller in a forked process.
class ThreadPool final : public runtime::Threads {
 public:
  /// The caller counts as one of them.
  explicit ThreadPool(int threads);
  ~ThreadPool() override;

  int count() const override { return static_cast<int>(workers_.size()) + 1; }
  void parallel_for(int64_t total, Task task, void* context) override;

 private:
  enum class State : int { Idle, Offered, Taken, Stopped };  // NOLINT: a futex has 32 bits

  struct alignas(64) Worker {
    std::atomic<State> state = State::Idle;
    std::thread thread;
  };

  void serve(Worker& worker, int64_t piece);
  void run_piece(int64_t piece) const;
  void stop();

  const int process_;  ///< The one that has the workers.
  std::deque<Worker> workers_;
  std::atomic_flag busy_;
  Task task_ = nullptr;
  void* context_ = nullptr;
  int64_t total_ = 0;
  int64_t pieces_ = 0;
};

}  // namespace tilefuse::package
