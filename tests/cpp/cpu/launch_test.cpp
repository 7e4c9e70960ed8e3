#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "cpu/harness.h"

namespace tilefuse::cpu::testing {
namespace {

using namespace tile;
using enum OpKind;
using enum Scalar;
using runtime::CpuKernel;
using ::testing::AllOf;
using ::testing::HasSubstr;

class SomeThreads final : public runtime::Threads {
 public:
  explicit SomeThreads(int count) : count_(count) {}
  int count() const override { return count_; }

  void parallel_for(int64_t total, Task task, void* context) override {
    ++calls;
    std::vector<std::jthread> threads;
    threads.reserve(total);
    for (int64_t i = 0; i < total; ++i) threads.emplace_back(task, i, i + 1, context);
  }

  int calls = 0;

 private:
  int count_;
};

UserError error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const UserError& error) {
    return error;
  }
  ADD_FAILURE() << "nothing was thrown";
  return {ErrorKind::Runtime, ""};
}

/// Each program adds 1 to its own element, and the parameter is (counts).
Module counting_kernel() {
  return make_kernel({pointer_to(I32)}, [](Builder& b, const Values& p) {
    Value at = b.program_id(2);
    for (const int64_t axis : {1, 0}) {
      const Value length = b.create(NumPrograms, {}, {I32}, {{"axis", axis}});
      at = b.apply(AddI, {b.apply(MulI, {at, length}), b.program_id(static_cast<int>(axis))});
    }
    b.atomic("add", b.add_ptr(p[0], at), b.integer(I32, 1));
  });
}

/// Spins until `*flag` holds `wanted`.
void wait_for(Builder& b, Value flag, Value wanted, bool with_backoff) {
  b.loop_while(
      {b.integer(I32, 0)},
      [&](Builder& in, const Values& tries) {
        const Value now = in.atomic("add", flag, in.integer(I32, 0));
        return Values{in.compare(IntPredicate::Ne, now, wanted), tries[0]};
      },
      [&](Builder& in, const Values& tries) {
        return Values{in.apply(AddI, {tries[0], in.integer(I32, with_backoff ? 1 : 0)})};
      });
}

TEST(Launch, RunsEachProgramOnce) {
  for (const bool shuffled : {false, true}) {
    const CpuKernel kernel(compile(counting_kernel(), {.check_bounds = shuffled}));
    for (const int count : {1, 3}) {
      std::vector<int32_t> counts(size_t{7} * 6 * 5);
      SomeThreads threads(count);
      const CpuKernel::Bounds anywhere{0, UINT64_MAX};
      kernel.launch(std::vector{word(counts)}, {7, 6, 5}, threads, 1 << 20, {&anywhere, 1});
      EXPECT_THAT(counts, ::testing::Each(1));
      EXPECT_EQ(threads.calls, count > 1 ? 1 : 0);
    }
  }
}

TEST(Launch, SmallWorkWakesNoThreads) {
  std::vector<int32_t> counts(100);
  SomeThreads threads(4);
  CpuKernel(compile(counting_kernel(), {})).launch(std::vector{word(counts)}, {100, 1, 1}, threads);
  EXPECT_THAT(counts, ::testing::Each(1));
  EXPECT_EQ(threads.calls, 0);
}

TEST(Launch, TakesEmptyGridsAndRefusesNegativeOnes) {
  const CpuKernel kernel(compile(counting_kernel(), {}));
  std::vector<int32_t> counts(1);
  launch(kernel, 0, counts);
  EXPECT_EQ(error_of([&] { launch(kernel, -1, counts); }).kind(), ErrorKind::Value);
  EXPECT_EQ(counts[0], 0);
}

TEST(Launch, FloatAtomicsLoseNothingAcrossThreads) {
  const Module module = make_kernel({pointer_to(F32)}, [](Builder& b, const Values& p) {
    b.atomic("fadd", b.add_ptr(p[0], b.make_range(4)), b.real(F32, 1));
  });
  std::vector<float> sums(4);
  SomeThreads threads(3);
  CpuKernel(compile(module, {})).launch(std::vector{word(sums)}, {200000, 1, 1}, threads);
  EXPECT_THAT(sums, ::testing::Each(200000));
}

TEST(Launch, AnAssertStopsTheAccessThatItGuards) {
  const Module module =
      make_kernel({pointer_to(I64), pointer_to(F32), {I64}}, [](Builder& b, const Values& p) {
        const Value indices = b.load(b.strided(p[0], {b.integer(I64, 1)}, {b.extent(p[2])}));
        b.create_effect(Assert, {b.compare(IntPredicate::Ult, indices, b.integer(I64, 4))},
                        {{"message", std::string("index out of range")},
                         {"error", static_cast<int64_t>(ErrorKind::Index)}});
        b.store(b.add_ptr(p[1], indices), b.real(F32, 1));
      });
  const CpuKernel kernel(compile(module, {}));
  const std::vector<int64_t> indices{2, 0, int64_t{1} << 50};
  std::vector<float> out(4);
  const UserError error = error_of([&] { launch(kernel, 1, indices, out, 3); });
  EXPECT_EQ(error.kind(), ErrorKind::Index);
  EXPECT_STREQ(error.what(), "index out of range");
  launch(kernel, 1, indices, out, 2);
  EXPECT_EQ(out, std::vector<float>({1, 0, 1, 0}));
}

TEST(Launch, BoundsChecksNameTheFirstBadLaneAndTouchNothingThere) {
  const Module module = make_kernel({pointer_to(I16), {I32}}, [](Builder& b, const Values& p) {
    const Value at =
        b.apply(AddI, {b.make_range(64), b.apply(MulI, {b.program_id(0), b.integer(I32, 64)})});
    b.store(b.add_ptr(p[0], at), b.integer(I16, 1), b.compare(IntPredicate::Slt, at, p[1]));
  });
  const CpuKernel kernel(compile(module, {.check_bounds = true}));
  std::vector<int16_t> memory(128);
  const std::vector<CpuKernel::Bounds> bounds{{word(memory), word(memory) + 200}, {}};
  runtime::CallingThread threads;
  kernel.launch(std::vector<uint64_t>{word(memory), 100}, {2, 1, 1}, threads, -1, bounds);
  const UserError error = error_of([&] {
    kernel.launch(std::vector<uint64_t>{word(memory), 103}, {2, 1, 1}, threads, -1, bounds);
  });
  EXPECT_EQ(error.kind(), ErrorKind::OutOfBounds);
  EXPECT_THAT(error.what(), AllOf(HasSubstr("store"), HasSubstr("'p0'"),
                                  HasSubstr("program (1, 0, 0)"), HasSubstr("offset 100")));
  EXPECT_EQ(std::reduce(memory.begin(), memory.end()), 100);
}

TEST(Launch, ProgramsThatWaitForEarlierOnesFinish) {
  const Module module = make_kernel({pointer_to(I32)}, [](Builder& b, const Values& p) {
    wait_for(b, p[0], b.program_id(0), false);
    b.atomic("add", p[0], b.integer(I32, 1));
  });
  std::vector<int32_t> turn(1);
  SomeThreads threads(3);
  CpuKernel(compile(module, {})).launch(std::vector{word(turn)}, {40, 1, 1}, threads);
  EXPECT_EQ(turn[0], 40);
}

TEST(Launch, ABarrierAcrossTheGridFinishesWithEnoughThreadsAndFailsWithout) {
  const Module module = make_kernel({pointer_to(I32)}, [](Builder& b, const Values& p) {
    b.atomic("add", p[0], b.integer(I32, 1));
    wait_for(b, p[0], b.create(NumPrograms, {}, {I32}, {{"axis", int64_t{0}}}), true);
  });
  const CpuKernel kernel(compile(module, {}));
  SomeThreads threads(2);
  std::vector<int32_t> arrived(1);
  kernel.launch(std::vector{word(arrived)}, {2, 1, 1}, threads);
  EXPECT_EQ(std::exchange(arrived[0], 0), 2);
  EXPECT_THAT(
      error_of([&] { kernel.launch(std::vector{word(arrived)}, {3, 1, 1}, threads); }).what(),
      HasSubstr("waits for a program that is not running"));
}

TEST(Launch, ALoopThatOnlyUsesAtomicsIsNotTakenForAWait) {
  const Module module = make_kernel({pointer_to(I32), {I32}}, [](Builder& b, const Values& p) {
    b.loop_while(
        {b.integer(I32, 0)},
        [&](Builder& in, const Values& i) {
          return Values{in.compare(IntPredicate::Slt, i[0], p[1]), i[0]};
        },
        [&](Builder& in, const Values& i) {
          in.atomic("max", p[0], in.integer(I32, 0));
          return Values{in.apply(AddI, {i[0], in.integer(I32, 1)})};
        });
  });
  EXPECT_TRUE(compile(module, {}).failures.empty());
}

TEST(Launch, ImpossibleScratchIsAnError) {
  const Module module = make_kernel({pointer_to(I64), {I64}}, [](Builder& b, const Values& p) {
    const auto add = [](Builder& in, const Values& v) { return Values{in.apply(AddI, v)}; };
    b.store(p[0], b.reduce(b.scan({b.iota({b.extent(p[1])}, 0)}, 0, add), 0, add)[0]);
  });
  const CpuKernel kernel(compile(module, {}));
  std::vector<int64_t> out(1);
  for (const int shift : {55, 61}) {
    EXPECT_THAT(error_of([&] { launch(kernel, 1, out, int64_t{1} << shift); }).what(),
                HasSubstr("out of memory"));
  }
  const int64_t n = 2'000'000;
  launch(kernel, 1, out, n);
  EXPECT_EQ(out[0], (n - 1) * n / 2 * (n + 1) / 3);
}

TEST(Loader, RefusesTruncatedAndForeignObjects) {
  const runtime::CpuCode code = compile(counting_kernel(), {});
  for (size_t size = 0; size < code.object.size(); ++size) {
    EXPECT_THROW(CpuKernel({code.object.substr(0, size)}), UserError) << size;
  }
  const Target foreign = Target::host().is_x86() ? Target::neon() : Target::avx2();
  EXPECT_THAT(
      error_of([&] { const CpuKernel kernel(compile(counting_kernel(), {foreign})); }).what(),
      HasSubstr("another kind of processor"));
}

TEST(Compile, GivesTheSameCodeOnManyThreads) {
  const Module module = make_map(F32, F32, [](Builder& b, Value x) { return b.apply(Exp, {x}); });
  std::vector<std::string> objects(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(objects.size());
    for (std::string& object : objects)
      threads.emplace_back([&] { object = compile(module, {}).object; });
  }
  EXPECT_THAT(objects, ::testing::Each(compile(module, {}).object));
}

}  // namespace
}  // namespace tilefuse::cpu::testing
