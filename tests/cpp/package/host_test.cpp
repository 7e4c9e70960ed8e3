#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <numeric>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "package/host/plain_host.h"
#include "package/layout.h"
#include "package/processor.h"

namespace tilefuse::package {
namespace {

using runtime::Tensor;

TEST(ThreadPool, RunsEachIndexOnceForManyCallers) {
  ThreadPool pool(4);
  const auto call = [&] {
    for (int64_t total = 0; total < 300; ++total) {
      std::vector<std::atomic<int>> visits(total);
      const auto task = [](int64_t begin, int64_t end, void* context) {
        while (begin < end) ++static_cast<std::atomic<int>*>(context)[begin++];
      };
      pool.parallel_for(total, task, visits.data());
      for (const std::atomic<int>& count : visits) ASSERT_EQ(count, 1);
    }
  };
  const std::jthread first(call);
  const std::jthread second(call);
}

TEST(ThreadPool, WakesWorkersThatHaveGoneToSleep) {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  // No piece ends before all have begun.
  std::atomic<int> begun = 0;
  const auto task = [](int64_t, int64_t, void* context) {
    auto& count = *static_cast<std::atomic<int>*>(context);
    for (++count; count < 3;) std::this_thread::yield();
  };
  pool.parallel_for(3, task, &begun);
  EXPECT_EQ(begun, 3);
}

TEST(ThreadPool, WorksAndEndsInAForkedProcess) {
  std::optional<ThreadPool> pool(3);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    int64_t sum = 0;
    const auto task = [](int64_t begin, int64_t end, void* context) {
      *static_cast<int64_t*>(context) += end - begin;
    };
    pool->parallel_for(100, task, &sum);
#ifndef UNDER_TSAN  // It lets no such process start a thread.
    // It takes over the stack of a worker that is gone, and with that its handle.
    std::thread(pause).detach();
#endif
    pool.reset();
    _exit(sum == 100 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

void check_random_copies(Device device) {
  PlainHost host(1);
  std::mt19937 random(0);
  std::vector<int16_t> numbers(1 << 15);
  std::iota(numbers.begin(), numbers.end(), 0);
  const int64_t count = std::ssize(numbers);
  const int64_t one = 1;
  const Tensor all =
      host.copy_to(device, PlainHost::wrap(reinterpret_cast<std::byte*>(numbers.data()), {},
                                           {DType::I16, {&count, 1}, {&one, 1}}));
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int64_t> sizes(random() % 9);
    for (int64_t& size : sizes) size = trial % 50 == 0 ? random() % 2 : 1 + random() % 3;
    std::vector<int64_t> strides = dense_strides(sizes);
    for (int64_t& stride : strides) {
      if (random() % 2 == 0) stride = static_cast<int64_t>(random() % 200) - 100;
    }
    const int64_t first = count / 2;
    const Tensor copy = host.copy_to({}, host.view(all, 2 * first, {DType::I16, sizes, strides}));

    std::vector<int64_t> expected{first};
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      for (const int64_t outer : std::exchange(expected, {})) {
        for (int64_t i = 0; i < sizes[axis]; ++i) expected.push_back(outer + i * strides[axis]);
      }
    }
    const auto* got = reinterpret_cast<const int16_t*>(host.describe(copy).data);
    EXPECT_EQ(std::vector<int64_t>(got, got + expected.size()), expected) << "trial " << trial;
  }
}

TEST(PlainHost, CopiesAnyStrides) { check_random_copies({}); }

TEST(PlainHost, CopiesAnyStridesOnAGpu) {
  try {
    gpu_architecture(0);
  } catch (const UserError& error) {
    GTEST_SKIP() << error.what();
  }
  check_random_copies({Device::Kind::Cuda, 0});
}

TEST(PlainHost, RefusesWhatNoMachineCouldHold) {
  PlainHost host(1);
  EXPECT_THROW(host.allocate_bytes({}, INT64_MAX), runtime::OutOfMemory);
}

}  // namespace
}  // namespace tilefuse::package
