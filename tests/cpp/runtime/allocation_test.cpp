#include "runtime/launch_fixture.h"

namespace {
thread_local int64_t heap_blocks = 0;
}

// The linker sends this program's calls of operator new here.
// NOLINTBEGIN: its names
extern "C" void* __real__Znwm(size_t bytes);
extern "C" void* __wrap__Znwm(size_t bytes) {
  ++heap_blocks;
  return __real__Znwm(bytes);
}
// NOLINTEND

namespace tilefuse::runtime::testing {
namespace {

class AllocationTest : public LaunchTest {
 protected:
  int64_t heap_blocks_of_a_steady_call() {
    const auto executable = load(specializer);
    const Tensor tensor = host.floats({3}, {1, 2, 3});
    run(*executable, values(tensor.borrow()));
    std::vector<Value> inputs = values(tensor.borrow());
    const int64_t before = heap_blocks;
    executable->run(inputs, {});
    return heap_blocks - before;
  }
};

TEST_F(AllocationTest, ASteadyCallTakesAFewHeapBlocksHoweverManyItsLaunches) {
  build_with_all_shared_state();
  const int64_t blocks = heap_blocks_of_a_steady_call();
  EXPECT_GT(blocks, 0);
  EXPECT_LE(blocks, 12);

  Step again = program.steps[0];
  again.enabled.reset();
  program.steps.insert(program.steps.end(), 20, again);
  program.buffers[x].last_step += 20;
  EXPECT_EQ(heap_blocks_of_a_steady_call(), blocks);
}

TEST_F(AllocationTest, EachThatFailsRaisesAndTheNextCallWorks) {
  build_with_all_shared_state();
  int allowed = 0;
  for (bool has_failed = true; has_failed; ++allowed) {
    ArenaPool empty(host);
    Executable executable(program, specializer, {}, host, empty);
    const Tensor tensor = host.floats({2}, {1, 2});
    host.most_allocations = host.allocations + allowed;
    try {
      run(executable, values(tensor.borrow()));
      has_failed = false;
    } catch (const OutOfMemory&) {
      host.most_allocations = std::numeric_limits<int>::max();
      run(executable, values(tensor.borrow()));
    }
    EXPECT_EQ(host.read(tensor), (Floats{1.5, 2.5}));
  }
  // The workspace, and what the choice and the first way's tuning save.
  EXPECT_EQ(allowed - 1, 3);
  EXPECT_EQ(host.live_bytes, 0);
}

class TrialsTest : public LaunchTest {
 protected:
  /// Two ways that need no tuning. Each also says that it writes a buffer of its own.
  TrialsTest() {
    Launch launch = build({"only"});
    launch.tuning.written.push_back(buffer(Storage::Tensor, {n}, 0, 1));
    program.buffers[x].last_step = 2;
    program.steps.clear();
    Choice& choice = program.choices.emplace_back(Choice{.size = n, .identity = "ways"});
    for (int way = 0; way < 2; ++way) {
      choice.ways.push_back({cat("way ", way), way + 1, symbol()});
      step(launch).enabled = choice.ways.back().open;
    }
  }
};

TEST_F(TrialsTest, OnlyWhatWasThereBeforeIsCopied) {
  EXPECT_EQ(add(*load(specializer), {1, 2}), (Floats{1.5, 2.5}));
  EXPECT_EQ(host.allocations, 3);  // The input, its copy and the new buffer.
}

TEST_F(TrialsTest, WithoutMemoryForThemTheFirstWayRuns) {
  host.most_allocations = 2;
  EXPECT_EQ(add(*load(specializer), {1, 2}), (Floats{1.5, 2.5}));
  ASSERT_EQ(record.size(), 1);
  EXPECT_EQ(record[0].reason, "runs way 0: there was no memory to time it in");
}

}  // namespace
}  // namespace tilefuse::runtime::testing
