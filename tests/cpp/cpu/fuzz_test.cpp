#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "cpu/harness.h"
#include "cpu/random_kernel.h"
#include "oracle/interpreter.h"
#include "runtime/cpu_kernel.h"
#include "tile/text.h"
#include "tile/verify.h"

namespace tilefuse::cpu::testing {
namespace {

using Memory = std::vector<uint64_t>;

constexpr int64_t kWordsPerPointer = RandomKernel::kReach / 8;

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

std::vector<uint64_t> arguments(const RandomKernel& kernel, uint64_t seed, Memory& memory) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> args;
  for (int i = 0; i < RandomKernel::kPointers; ++i) {
    const bool overlaps = kernel.pointers_may_overlap && random() % 2 == 0;
    const int64_t start =
        overlaps ? static_cast<int64_t>(random() % 2 * (random() % 9)) : i * kWordsPerPointer;
    args.push_back(reinterpret_cast<uint64_t>(&memory[start]));
  }
  args.insert(args.end(), kernel.scalars.begin(), kernel.scalars.end());
  return args;
}

Options options_for(uint64_t seed) {
  Options options;
  const std::vector<Target> targets = runnable_targets();
  options.target = targets[seed / 2 % 2 == 0 ? 0 : seed % targets.size()];
  options.check_bounds = seed % 16 == 5;
  return options;
}

// TILEFUSE_FUZZ_SEED and TILEFUSE_FUZZ_COUNT choose other kernels.
TEST(Fuzz, RandomKernelsMatchTheInterpreter) {
  Memory initial(RandomKernel::kPointers * kWordsPerPointer);
  std::mt19937_64 random(0);
  // Mostly small bytes make ties, zeros and floats of moderate size common.
  std::ranges::generate(
      initial, [&] { return random() % 2 == 0 ? random() : random() & 0x43070301'c3070301; });

  const uint64_t first = setting("TILEFUSE_FUZZ_SEED", 0);
  for (uint64_t seed = first; seed < first + setting("TILEFUSE_FUZZ_COUNT", 250); ++seed) {
    SCOPED_TRACE(cat("seed ", seed));
    const RandomKernel kernel = random_kernel(seed);
    tile::verify(kernel.module);
    Memory expected = initial;
    oracle::interpret(kernel.module, arguments(kernel, seed, expected));

    Memory actual = initial;
    const std::vector<uint64_t> args = arguments(kernel, seed, actual);
    const std::vector<runtime::CpuKernel::Bounds> bounds(
        args.size(), {reinterpret_cast<uint64_t>(actual.data()),
                      reinterpret_cast<uint64_t>(actual.data() + actual.size())});
    runtime::CallingThread threads;
    EXPECT_NO_THROW(runtime::CpuKernel(compile(kernel.module, options_for(seed)))
                        .launch(args, {1, 1, 1}, threads, -1, bounds));
    const auto differing = std::ranges::mismatch(actual, expected).in1;
    ASSERT_TRUE(differing == actual.end())
        << "word " << differing - actual.begin() << " differs, with scalars "
        << join(kernel.scalars) << "\n"
        << tile::print(kernel.module);
  }
}

}  // namespace
}  // namespace tilefuse::cpu::testing
