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
  // The workspace, and what the choice and the tuning of each way save.
  EXPECT_EQ(allowed - 1, 4);
  EXPECT_EQ(host.live_bytes, 0);
}

}  // namespace
}  // namespace tilefuse::runtime::testing
