#include <thread>

#include "cpu/compile.h"
#include "runtime/fixture.h"
#include "tile/text.h"

namespace tilefuse::runtime::testing {
namespace {

/// Adds `step` to x[program], after `delay` additions of zero that take time and change nothing.
Kernel add_kernel(int delay = 0) {
  const std::string text = cat(R"(module {
    tt.func public @add(%x: !tt.ptr<f32>, %step: f32) {
      %first = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %zero = arith.constant 0.0 : f32
      %delay = arith.constant )",
                               delay, R"( : i32
      %program = tt.get_program_id x : i32
      %at = tt.addptr %x, %program : !tt.ptr<f32>, i32
      scf.for %i = %first to %delay step %one : i32 {
        %old = tt.atomic_rmw fadd, acq_rel, gpu, %at, %zero : (!tt.ptr<f32>, f32) -> f32
      }
      %value = tt.load %at : !tt.ptr<f32>
      %sum = arith.addf %value, %step : f32
      tt.store %at, %sum : !tt.ptr<f32>
      tt.return
    }
  })");
  return {{{0, ParamType::Pointer}, {1, ParamType::F32}}, cpu::compile(tile::parse(text), {})};
}

class RecordingSpecializer final : public Specializer {
 public:
  std::optional<Kernel> specialize(int /*step*/, int config, const VariantKey& key) override {
    keys.push_back(key);
    if (config == refused) return std::nullopt;
    return add_kernel();
  }

  std::vector<VariantKey> keys;
  int refused = -1;
};

/// x += 0.5, in place, with one config per label.
class LaunchTest : public ProgramTest {
 protected:
  Launch& build(const std::vector<std::string>& labels) {
    n = symbol();
    x = input({n}, 1);
    program.outputs = {BufferRef{x}};
    Launch launch{.arguments = {{x, constant(0)}, {std::nullopt, constant(sym::real_bits(0.5))}}};
    for (const std::string& label : labels) {
      launch.configs.push_back({label, {n, constant(1), constant(1)}});
    }
    launch.tuning.written = {x};
    return std::get<Launch>(step(std::move(launch)).action);
  }
  void give(Config& config, Kernel kernel) {
    config.variants.push_back({{0, 0}, static_cast<int>(program.kernels.size())});
    program.kernels.push_back(std::move(kernel));
  }
  Floats add(Executable& executable, const Floats& start) {
    auto inputs = values(host.floats({std::ssize(start)}, start));
    record.clear();
    return host.read(executable.run(inputs, {.record = &record})[0]);
  }

  Slot n = 0;
  BufferId x = 0;
  std::vector<StepRecord> record;
  std::shared_ptr<RecordingSpecializer> specializer = std::make_shared<RecordingSpecializer>();
};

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
