#include <thread>

#include "runtime/launch_fixture.h"

namespace tilefuse::runtime::testing {
namespace {

TEST_F(LaunchTest, TheGridAndTheOffsetsAreExpressions) {
  Launch& launch = build({""});
  launch.arguments[0].value = constant(4);
  launch.configs[0].grid[0] = apply(sym::Fn::Add, n, constant(-1));
  give(launch.configs[0], add_kernel());
  EXPECT_EQ(add(*load(), {1, 2, 3}), (Floats{1, 2.5, 3.5}));
}

TEST_F(LaunchTest, AnEmptyGridNeedsNoKernel) {
  build({""});
  EXPECT_EQ(add(*load(specializer), {}), Floats{});
  EXPECT_TRUE(specializer->keys.empty());
}

TEST_F(LaunchTest, EachMissingVariantIsMadeOnce) {
  build({""}).arguments.push_back({std::nullopt, n, Specialize::Triton});
  const auto executable = load(specializer);
  for (const int size : {1, 16, 3, 32, 1, 5}) {
    EXPECT_EQ(add(*executable, Floats(size, 1)), Floats(size, 1.5));
  }
  EXPECT_EQ(specializer->keys,
            (std::vector<VariantKey>{{0, 0, kOne}, {0, 0, kMultipleOf16}, {0, 0, 0}}));
}

TEST_F(LaunchTest, ThreadsThatMissTogetherCompileOnce) {
  build({""});
  const auto executable = load(specializer);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      EXPECT_EQ(host.read(run(*executable, values(host.floats({1}, {1})))[0]), Floats{1.5});
    });
  }
  threads.clear();
  EXPECT_EQ(specializer->keys.size(), 1);
}

TEST_F(LaunchTest, TuningPassesOverASlowConfigAndLeavesNoTrace) {
  Launch& launch = build({"slow", "fast", "slower"});
  give(launch.configs[0], add_kernel(1'000'000));
  give(launch.configs[1], add_kernel());
  give(launch.configs[2], add_kernel(2'000'000));
  EXPECT_EQ(add(*load(), {1, 2}), (Floats{1.5, 2.5}));
  EXPECT_EQ(record.at(0).detail, "fast");
}

TEST_F(LaunchTest, OnlyTrialsResetToZero) {
  Launch& launch = build({"a", "b"});
  launch.tuning.key = {n};
  launch.tuning.reset_to_zero = {whole(x)};
  const auto executable = load(specializer);
  EXPECT_EQ(add(*executable, {7}), Floats{7.5});
  EXPECT_EQ(add(*executable, {7, 8}), (Floats{7.5, 8.5}));
}

TEST_F(LaunchTest, TuningPassesOverAConfigThatCannotRun) {
  build({"refused", "works"});
  specializer->refused = 0;
  EXPECT_EQ(add(*load(specializer), {1}), Floats{1.5});
  EXPECT_EQ(record.at(0).detail, "works");
}

TEST_F(LaunchTest, AnOnlyConfigThatCannotRunIsAnError) {
  build({"refused"});
  specializer->refused = 0;
  EXPECT_EQ(error_of([&] { add(*load(specializer), {1}); }),
            "step0 cannot run on cpu: it could not be compiled");
}

}  // namespace
}  // namespace tilefuse::runtime::testing
