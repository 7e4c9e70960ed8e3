#include "runtime/cpu_launch.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <memory>
#include <mutex>
#include <new>
#include <numeric>
#include <optional>
#include <thread>

#include "runtime/host.h"

namespace tilefuse::runtime {
namespace {

using cpu_abi::Frame;
using Clock = std::chrono::steady_clock;

/// Below this many elements a thread, waking it costs more than it saves.
constexpr int64_t kWorkPerThread = 16384;
/// Threads take the programs in this many pieces each, so that uneven programs even out.
constexpr int64_t kPiecesPerThread = 8;
constexpr int64_t kLargestRetainedScratch = int64_t{8} << 20;

constexpr int64_t kNoMemory = -2;

/// One thread's scratch memory, which lasts from launch to launch.
class Scratch {
 public:
  void* arena(int64_t bytes) { return arena_.reserve(bytes); }

  /// Generated code calls it, and no exception can pass through that.
  void* slot(int64_t number, int64_t bytes) noexcept {
    try {
      if (number >= std::ssize(slots_)) slots_.resize(number + 1);
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
    return slots_[number].reserve(bytes);
  }

  void release_large_blocks() {
    if (arena_.bytes > kLargestRetainedScratch) arena_ = {};
    for (Block& slot : slots_) {
      if (slot.bytes > kLargestRetainedScratch) slot = {};
    }
  }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  struct Block {
    std::unique_ptr<void, Free> memory;
    int64_t bytes = -1;

    void* reserve(int64_t wanted) {
      if (wanted < 0 || wanted > std::numeric_limits<int64_t>::max() / 2) return nullptr;
      if (wanted <= bytes) return memory.get();
      constexpr int64_t kUnit = cpu_abi::kScratchAlignment;
      const int64_t rounded = (wanted + kUnit - 1) / kUnit * kUnit;
      memory.reset();
      memory.reset(std::aligned_alloc(kUnit, rounded + cpu_abi::kScratchSlack));
      bytes = memory ? rounded : -1;
      return memory.get();
    }
  };

  Block arena_;
  std::vector<Block> slots_;
};

std::string describe_program(const int64_t* grid, int64_t program) {
  return cat("(", program % grid[0], ", ", program / grid[0] % grid[1], ", ",
             program / grid[0] / grid[1], ")");
}

std::string format_word(const cpu_abi::PrintFormat& format, uint64_t word) {
  std::array<char, 400> text{};
  switch (static_cast<cpu_abi::PrintAs>(format.as)) {
    case cpu_abi::PrintAs::Nothing: return {};
    case cpu_abi::PrintAs::Signed: return std::to_string(static_cast<int64_t>(word));
    case cpu_abi::PrintAs::Unsigned: return std::to_string(word);
    case cpu_abi::PrintAs::Float: return std::to_string(std::bit_cast<double>(word));
    case cpu_abi::PrintAs::Hex:
      std::snprintf(text.data(), text.size(), "0x%0*" PRIx64, static_cast<int>(2 * format.bytes),
                    word);
      break;
  }
  return text.data();
}

/// Prints a line as Triton does on a GPU.
void print_element(Frame* frame, int64_t program, const char* prefix,
                   const cpu_abi::PrintFormat* format, int64_t element, uint64_t word) {
  std::string line = "pid " + describe_program(frame->grid, program);
  if (static_cast<cpu_abi::PrintAs>(format->as) != cpu_abi::PrintAs::Nothing) {
    const auto* shape = reinterpret_cast<const int64_t*>(format + 1);
    std::vector<std::string> index(format->rank);
    for (int64_t axis = format->rank - 1; axis >= 0; --axis) {
      index[axis] = std::to_string(element % shape[axis]);
      const size_t width = std::to_string(shape[axis]).size();
      index[axis].insert(0, width - index[axis].size(), ' ');
      element /= shape[axis];
    }
    line += cat(" idx (", join(index), ")");
  }
  line += prefix;
  if (format->operand >= 0) line += cat("(operand ", format->operand, ") ");
  line += format_word(*format, word) + '\n';
  std::fputs(line.c_str(), stdout);
  std::fflush(stdout);
}

/// Finds out when every running program waits, and has for a while.
class DeadlockWatch {
 public:
  struct Waiter {
    int64_t counted_in_round = -1;
  };

  void start_program() { ++running_; }

  void end_program() {
    --running_;
    ++changes_;
  }

  /// `has_just_begun` says that the waiter saw memory change since its last call.
  bool is_stuck(Waiter& waiter, bool has_just_begun) {
    const std::lock_guard lock(mutex_);
    if (has_just_begun) ++changes_;
    if (const int64_t changes = changes_; changes != round_) {
      round_ = changes;
      waiting_ = 0;
    }
    if (waiter.counted_in_round != round_) {
      waiter.counted_in_round = round_;
      ++waiting_;
      since_ = Clock::now();
    }
    return waiting_ >= running_ && Clock::now() - since_ > kPatience;
  }

 private:
  /// Time for a thread that has not yet taken a program to wake up.
  static constexpr auto kPatience = std::chrono::seconds(2);

  std::atomic<int64_t> running_ = 0;
  std::atomic<int64_t> changes_ = 0;
  std::mutex mutex_;
  int64_t round_ = -1;  ///< The value of `changes_` for which `waiting_` is counted.
  int64_t waiting_ = 0;
  Clock::time_point since_;
};

class GridRun {
 public:
  GridRun(const CpuEntry& kernel, const CpuLaunch& launch, int64_t programs, int64_t workers)
      : kernel_(kernel),
        launch_(launch),
        programs_(programs),
        workers_(workers),
        // One at a time, a program that waits for an earlier one finds it running or done.
        piece_(kernel.info.may_wait != 0 ? 1
               : workers == 1            ? programs
                              : std::max<int64_t>(programs / (workers * kPiecesPerThread), 1)),
        stride_(kernel.info.checks_bounds != 0 && kernel.info.may_wait == 0
                    ? shuffling_stride(programs)
                    : 1),
        shares_(room_for(kernel.info.may_wait != 0 ? 1 : workers)) {
    const int64_t each = (programs + std::ssize(shares_) - 1) / std::ssize(shares_);
    for (int64_t i = 0; i < std::ssize(shares_); ++i) {
      shares_[i].next = i * each;
      shares_[i].end = std::min((i + 1) * each, programs);
    }
  }

  /// A thread starts on its own share of the grid, whose memory its caches may still hold from the
  /// last launch, and then helps with the others.
  void work(int64_t thread) noexcept {
    thread_local Scratch scratch;
    Worker worker{{.args = launch_.args.data(),
                   .grid = {launch_.grid[0], launch_.grid[1], launch_.grid[2]},
                   .arena = scratch.arena(kernel_.info.arena_bytes),
                   .bounds = launch_.bounds.data(),
                   .concurrent = workers_ > 1,
                   .reserve = reserve,
                   .print = print_element,
                   .wait = wait,
                   .failed_program = -1,
                   .failed_offset = 0},
                  this,
                  &scratch};
    if (worker.frame.arena == nullptr) record(kNoMemory, worker.frame);
    for (size_t turn = 0; turn < shares_.size(); ++turn) {
      Share& share = shares_[(thread + turn) % shares_.size()];
      while (!failed_.load(std::memory_order_relaxed)) {
        const int64_t begin = share.next.fetch_add(piece_, std::memory_order_relaxed);
        if (begin >= share.end) break;
        const int64_t outcome = run(worker, begin, std::min(begin + piece_, share.end));
        if (outcome != cpu_abi::kDone) record(outcome, worker.frame);
      }
    }
    scratch.release_large_blocks();
  }

  void report() const {
    if (!failure_) return;
    const auto& [number, frame] = *failure_;
    if (number == kNoMemory) throw OutOfMemory("out of memory for a CPU kernel's scratch");
    TF_CHECK(number >= 0 && number < std::ssize(kernel_.failures));
    const auto& [kind, message] = kernel_.failures[number];
    if (frame.failed_program < 0) fail(kind, message);
    const std::string offset =
        kind == ErrorKind::OutOfBounds ? cat(", at offset ", frame.failed_offset) : "";
    fail(kind, message, ": program ", describe_program(frame.grid, frame.failed_program), offset);
  }

 private:
  struct Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  struct Worker {
    Frame frame;  ///< First, so that generated code's pointer to it leads back here.
    GridRun* run;
    Scratch* scratch;
    DeadlockWatch::Waiter waiter = {};
  };

  std::span<Share> room_for(int64_t shares) {
    if (shares <= std::ssize(few_shares_)) return std::span(few_shares_).first(shares);
    many_shares_ = std::vector<Share>(shares);
    return many_shares_;
  }

  /// Stepping by this visits every program once, and neighbours far apart in time.
  static int64_t shuffling_stride(int64_t programs) {
    auto stride = static_cast<int64_t>(static_cast<double>(programs) * 0.618);
    while (std::gcd(stride, programs) != 1) ++stride;
    return programs > 1 ? programs + stride : 1;
  }

  int64_t run(Worker& worker, int64_t begin, int64_t end) {
    Frame& frame = worker.frame;
    if (kernel_.info.may_wait != 0) {
      watch_.start_program();
      const int64_t outcome = kernel_.entry(&frame, begin, end);
      watch_.end_program();
      return outcome;
    }
    if (stride_ == 1) return kernel_.entry(&frame, begin, end);
    for (int64_t turn = begin; turn < end; ++turn) {
      const auto program =
          static_cast<int64_t>(static_cast<__int128>(turn + 1) * stride_ % programs_);
      const int64_t outcome = kernel_.entry(&frame, program, program + 1);
      if (outcome != cpu_abi::kDone) return outcome;
    }
    return cpu_abi::kDone;
  }

  void record(int64_t number, const Frame& frame) {
    if (!failed_.exchange(true)) failure_.emplace(number, frame);
  }

  static void* reserve(Frame* frame, int64_t slot, int64_t bytes) {
    return reinterpret_cast<Worker*>(frame)->scratch->slot(slot, bytes);
  }

  static int64_t wait(Frame* frame, int64_t earlier_calls) {
    Worker& worker = *reinterpret_cast<Worker*>(frame);
    std::this_thread::yield();
    return worker.run->failed_.load() ||
           worker.run->watch_.is_stuck(worker.waiter, earlier_calls == 0);
  }

  const CpuEntry& kernel_;
  const CpuLaunch& launch_;
  const int64_t programs_;
  const int64_t workers_;
  const int64_t piece_;
  const int64_t stride_;
  std::array<Share, 8> few_shares_;  ///< So that a small launch allocates nothing.
  std::vector<Share> many_shares_;
  std::span<Share> shares_;
  DeadlockWatch watch_;
  std::atomic<bool> failed_ = false;
  std::optional<std::pair<int64_t, Frame>> failure_;
};

int64_t count_programs(const std::array<int64_t, 3>& grid) {
  int64_t programs = 1;
  for (const int64_t length : grid) {
    if (length < 0 || length > std::numeric_limits<int32_t>::max() ||
        __builtin_mul_overflow(programs, length, &programs) || programs > (int64_t{1} << 61)) {
      fail(ErrorKind::Value, "the grid (", join(grid), ") has a negative or too large size");
    }
  }
  return programs;
}

}  // namespace

void run_programs(const CpuEntry& kernel, const CpuLaunch& launch, Threads& threads) {
  const int64_t programs = count_programs(launch.grid);
  if (programs == 0) return;
  const double work = launch.work >= 0
                          ? static_cast<double>(launch.work)
                          : static_cast<double>(programs) * static_cast<double>(kernel.info.work);
  const double wanted =
      kernel.info.may_wait != 0 ? static_cast<double>(programs) : work / kWorkPerThread;
  auto workers = static_cast<int64_t>(std::clamp(wanted, 1.0, static_cast<double>(programs)));
  if (workers > 1) workers = std::min<int64_t>(workers, threads.count());

  GridRun run(kernel, launch, programs, workers);
  if (workers == 1) {
    run.work(0);
  } else {
    threads.parallel_for(
        workers,
        [](int64_t first, int64_t, void* context) { static_cast<GridRun*>(context)->work(first); },
        &run);
  }
  run.report();
}

}  // namespace tilefuse::runtime
