#include "package/host/thread_pool.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <memory>
#include <set>
#include <string>

#include "support/text.h"

namespace tilefuse::package {
namespace {

/// Longer than most serial steps of a model, so that workers stay awake through a call.
constexpr auto kSpin = std::chrono::milliseconds(1);

/// Gives whether `done` came true in time.
template <typename Condition>
bool spin_until(const Condition& done) {
  constexpr int kTurnsBetweenYields = 64;
  const auto end = std::chrono::steady_clock::now() + kSpin;
  do {
    for (int turn = 0; turn < kTurnsBetweenYields; ++turn) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#else
      asm volatile("yield");
#endif
    }
    // With more threads than cores, the one that is awaited may need this core.
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < end);
  return false;
}

}  // namespace

int available_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  }
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = cat(cpu);
    std::ifstream(cat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list")) >>
        siblings;
    cores.insert(siblings);
  }
  auto count = std::ssize(cores);
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0) {
    count = std::min(count, (quota + period - 1) / period);
  }
  return static_cast<int>(count);
}

ThreadPool::ThreadPool(int threads) : process_(getpid()) {
  try {
    for (int piece = 1; piece < threads; ++piece) {
      Worker& worker = workers_.emplace_back();
      worker.thread = std::thread([this, &worker, piece] { serve(worker, piece); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  for (Worker& worker : workers_) {
    // After a fork the handle may name a new thread, and can be neither joined nor detached.
    if (getpid() != process_) std::construct_at(&worker.thread);
    worker.state = State::Stopped;
    worker.state.notify_all();
    if (worker.thread.joinable()) worker.thread.join();
  }
}

void ThreadPool::run_piece(int64_t piece) const {
  task_(total_ * piece / pieces_, total_ * (piece + 1) / pieces_, context_);
}

void ThreadPool::serve(Worker& worker, int64_t piece) {
  std::atomic<State>& state = worker.state;
  while (true) {
    if (!spin_until([&] { return state != State::Idle; })) state.wait(State::Idle);
    State seen = State::Offered;
    if (state.compare_exchange_strong(seen, State::Taken)) {
      run_piece(piece);
      state = State::Idle;
      state.notify_all();
    } else if (seen == State::Stopped) {
      return;
    }
  }
}

void ThreadPool::parallel_for(int64_t total, Task task, void* context) {
  if (total <= 0) return;
  if (busy_.test_and_set(std::memory_order_acquire)) return task(0, total, context);
  task_ = task;
  context_ = context;
  total_ = total;
  pieces_ = std::min<int64_t>(total, count());
  for (int64_t piece = 1; piece < pieces_; ++piece) {
    workers_[piece - 1].state = State::Offered;
    workers_[piece - 1].state.notify_all();
  }
  run_piece(0);
  for (int64_t piece = 1; piece < pieces_; ++piece) {
    std::atomic<State>& state = workers_[piece - 1].state;
    // A worker that has not woken yet is not waited for.
    if (State seen = State::Offered; state.compare_exchange_strong(seen, State::Idle)) {
      run_piece(piece);
    } else if (!spin_until([&] { return state == State::Idle; })) {
      state.wait(State::Taken);
    }
  }
  busy_.clear(std::memory_order_release);
}

}  // namespace tilefuse::package
