// What threads and forked processes share. Much of it fails only under TSan.

#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "runtime/launch_fixture.h"
#include "runtime/memo.h"
#include "runtime/store.h"

namespace tilefuse::runtime::testing {
namespace {

constexpr int kThreads = 8;

void on_threads(const std::function<void(int thread)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(work, thread);
}

class SharingTest : public LaunchTest {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::filesystem::path folder = cat(::testing::TempDir(), "tilefuse-store-", getpid());
};

TEST_F(SharingTest, ThreadsCompileTuneChooseAndPlanAtOnce) {
  build_with_all_shared_state();
  specializer->tuning.emplace(std::make_shared<Store>(folder, 1 << 20, ""));
  const auto executable = load(specializer);
  constexpr int kSizes = 2 * WorkspacePlanner::kCachedPlans;
  on_threads([&](int thread) {
    // In pairs, so that some meet a size together and others come when it is known.
    for (int call = 0; call < kSizes; ++call) {
      ASSERT_TRUE(adds_rightly(*executable, 1 + (call + thread / 2 * 7) % kSizes));
    }
  });
  // For each way and config: a size of 1, a multiple of 16, and any other.
  EXPECT_LE(specializer->keys.size(), 2 * 2 * 3);
}

TEST_F(SharingTest, AProcessThatForksAmidCallsCanCall) {
  build_with_all_shared_state();
  const auto executable = load(specializer);
  ASSERT_TRUE(adds_rightly(*executable, 3));
  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      pool.give_back(pool.take(64));
      executable->facts().decisions.find(0, 2);
    }
  });
  for (int turn = 0; turn < 50; ++turn) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(adds_rightly(*executable, 3) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST_F(SharingTest, AStoreGivesThreadsOnlyWholeValuesWhileItEvicts) {
  const Store store(folder, 100'000, "");
  const auto value_of = [](int key) { return std::string(size_t{500} * key, 'a' + key); };
  std::atomic<int> hits = 0;
  on_threads([&](int thread) {
    for (int turn = 0; turn < 100; ++turn) {
      const int key = (thread + turn) % 26;
      store.put(cat(key), value_of(key));
      if (const auto value = store.get(cat(key))) {
        ASSERT_EQ(*value, value_of(key));
        ++hits;
      }
    }
  });
  EXPECT_GT(hits, 0);
}

TEST(Memo, KeepsTheFirstAnswerAndIsBounded) {
  Memo<size_t, int> memo;
  EXPECT_EQ(memo.add(0, 1), 1);
  EXPECT_EQ(memo.add(0, 2), 1);
  for (size_t key = 1; key <= decltype(memo)::kMostAnswers; ++key) memo.add(key, 3);
  EXPECT_EQ(memo.find(0), std::nullopt);
  EXPECT_EQ(memo.find(decltype(memo)::kMostAnswers), 3);
}

}  // namespace
}  // namespace tilefuse::runtime::testing
