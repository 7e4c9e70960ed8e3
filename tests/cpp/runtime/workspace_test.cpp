#include "runtime/workspace.h"

#include <algorithm>
#include <random>

#include "runtime/fixture.h"

namespace tilefuse::runtime::testing {
namespace {

class WorkspaceTest : public ProgramTest {
 protected:
  void add_steps(int count) {
    for (int i = 0; i < count; ++i) step(Check{constant(1), ""});
  }
  Sizes tape_with(std::initializer_list<std::pair<Slot, int64_t>> symbols) const {
    Sizes values(program.tape.size());
    for (const auto& [slot, value] : symbols) values[slot] = value;
    sym::evaluate(program.tape, values);
    return values;
  }
};

TEST_F(WorkspaceTest, AChainNeedsRoomForTwo) {
  add_steps(11);
  for (int i = 0; i < 10; ++i) buffer(Storage::Workspace, {constant(256)}, i, i + 1);
  const ProgramFacts facts(program);
  EXPECT_EQ(WorkspacePlanner(program, facts).plan(tape_with({}))->arenas.at(0).bytes, 2048);
}

TEST_F(WorkspaceTest, BuffersThatLiveTogetherNeverOverlap) {
  constexpr int kSteps = 60;
  std::mt19937 random(1);
  const Slot n = scalar_input();
  add_steps(kSteps);
  for (int i = 0; i < 150; ++i) {
    const int first = static_cast<int>(random() % kSteps);
    const int last = std::min(kSteps - 1, first + static_cast<int>(random() % 8));
    const Slot size = constant(static_cast<int64_t>(random() % 500));
    buffer(Storage::Workspace, {size, random() % 2 == 0 ? n : constant(3)}, first, last);
  }
  const ProgramFacts facts(program);
  WorkspacePlanner planner(program, facts);
  for (const int64_t size : {0, 1, 7, 1000}) {
    const Sizes values = tape_with({{n, size}});
    const auto plan = planner.plan(values);
    const auto begin = [&](int id) { return plan->places[id].offset; };
    const auto end = [&](int id) { return begin(id) + values[program.buffers[id].bytes]; };
    Sizes alive(kSteps);
    for (int a = 0; a < program.buffers.size(); ++a) {
      const Buffer& one = program.buffers[a];
      ASSERT_EQ(begin(a) % 64, 0);
      ASSERT_LE(end(a), plan->arenas[0].bytes);
      for (int i = one.first_step; i <= one.last_step; ++i) alive[i] += end(a) - begin(a) + 63;
      for (int b = 0; b < a; ++b) {
        const Buffer& other = program.buffers[b];
        if (one.last_step < other.first_step || other.last_step < one.first_step) continue;
        ASSERT_GE(std::max(begin(a), begin(b)), std::min(end(a), end(b))) << a << ", " << b;
      }
    }
    EXPECT_LE(plan->arenas[0].bytes, std::ranges::max(alive) * 5 / 4);
  }
}

TEST_F(WorkspaceTest, PlansAreKeptPerSetOfSizesAndBounded) {
  const Slot n = scalar_input();
  const Slot rate = scalar_input(ScalarRef::Type::Real);
  add_steps(1);
  buffer(Storage::Workspace, {n}, 0, 0);
  const ProgramFacts facts(program);
  WorkspacePlanner planner(program, facts);
  const auto first = planner.plan(tape_with({{n, 1}, {rate, sym::real_bits(0.1)}}));
  EXPECT_EQ(planner.plan(tape_with({{n, 1}, {rate, sym::real_bits(0.2)}})), first);
  for (int size = 2; size < 2 + WorkspacePlanner::kCachedPlans; ++size) {
    EXPECT_NE(planner.plan(tape_with({{n, size}})), first);
  }
  EXPECT_EQ(first.use_count(), 1);
}

TEST_F(WorkspaceTest, EachDeviceHasItsArenaAndLargeGpuBuffersStayOut) {
  const Device gpu{Device::Kind::Cuda, 0};
  add_steps(1);
  buffer(Storage::Workspace, {constant(1)}, 0, 0);
  for (const int64_t size : {1, 1, 1 << 28}) {
    program.buffers[buffer(Storage::Workspace, {constant(size)}, 0, 0)].device = gpu;
  }
  const ProgramFacts facts(program);
  const auto plan = WorkspacePlanner(program, facts).plan(tape_with({}));
  EXPECT_EQ(plan->arenas[plan->places[0].arena].bytes, 64);
  EXPECT_EQ(plan->arenas[plan->places[1].arena].bytes, 512);
  EXPECT_EQ(plan->places[3].offset, WorkspacePlan::kApart);
}

TEST_F(WorkspaceTest, ThePoolLetsGoOfAnArenaThatStaysTooLarge) {
  pool.give_back(pool.take(1 << 20));
  pool.give_back(pool.take(1024));
  EXPECT_EQ(host.allocations, 1);
  for (int call = 0; call < ArenaPool::kPatience; ++call) pool.give_back(pool.take(1024));
  EXPECT_EQ(host.allocations, 2);
  EXPECT_LT(host.live_bytes, 2048);
}

TEST_F(WorkspaceTest, ThePoolLetsGoOfTheArenasOfABurstOfCalls) {
  std::vector<ArenaPool::Arena> burst(3);
  for (ArenaPool::Arena& arena : burst) arena = pool.take(1024);
  for (ArenaPool::Arena& arena : burst) pool.give_back(std::move(arena));
  for (int call = 0; call < 3 * ArenaPool::kPatience; ++call) pool.give_back(pool.take(1024));
  EXPECT_EQ(host.allocations, 3);
  EXPECT_LT(host.live_bytes, 2048);
}

}  // namespace
}  // namespace tilefuse::runtime::testing
