#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <numeric>
#include <span>

#include "cpu/harness.h"
#include "cpu/prepare.h"
#include "cpu/storage.h"

namespace tilefuse::cpu::testing {
namespace {

using namespace tile;
using enum OpKind;
using enum Scalar;
using runtime::CpuKernel;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

Value reduce(Builder& b, OpKind kind, Value x) {
  return b.reduce({x}, b.type(x).rank() - 1,
                  [&](Builder& in, const Values& v) { return Values{in.apply(kind, v)}; })[0];
}

/// As a user writes it, with the parameters (in, out, width).
Module softmax(int64_t block) {
  const auto body = [&](Builder& b, const Values& p) {
    const Value column = b.make_range(block);
    const Value inside = b.compare(IntPredicate::Slt, column, p[2]);
    const Value x = b.load(b.add_ptr(p[0], column), inside, b.real(F32, -INFINITY));
    const Value weights = b.apply(Exp, {b.apply(SubF, {x, reduce(b, MaxNumF, x)})});
    b.store(b.add_ptr(p[1], column), b.apply(DivF, {weights, reduce(b, AddF, weights)}), inside);
  };
  return make_kernel({pointer_to(F32), pointer_to(F32), {I32}}, body, false);
}

Module matmul(int64_t side) {
  return make_kernel({pointer_to(F32), pointer_to(F32)}, [&](Builder& b, const Values& p) {
    const Values strides{b.integer(I64, side), b.integer(I64, 1)};
    const Value x = b.load(b.strided(p[0], strides, {side, side}));
    b.store(b.strided(p[1], strides, {side, side}), b.create(Dot, {x, x, x}, b.type(x)));
  });
}

struct Structure {
  int64_t nests;
  size_t buffers;
  int64_t arena_bytes;
};

Structure structure_of(const Module& given) {
  const Module module = prepare(given);
  const Analysis analysis(module.kernel());
  Plan plan = plan_nests(analysis);
  const Storage storage = assign_storage(analysis, plan);
  return {std::ranges::count_if(plan.nests, [](const Nest& nest) { return !nest.roots.empty(); }),
          storage.of_value.size(), storage.arena_bytes};
}

struct InstructionSet {
  const char* name;
  Target target;
  const char* multiply_add;  ///< On whole vectors of floats.
};

class Assembly : public ::testing::TestWithParam<InstructionSet> {};

TEST_P(Assembly, MathIsVectorCodeWithNoCalls) {
  const std::string text = compile_to_assembly(softmax(1024), {GetParam().target});
  EXPECT_THAT(text, ContainsRegex(GetParam().multiply_add));
  EXPECT_THAT(text, Not(ContainsRegex("\t(callq|bl)\t")));
}

TEST_P(Assembly, ADotKeepsItsSumsInRegisters) {
  std::istringstream text(compile_to_assembly(matmul(64), {GetParam().target}));
  // Within each run of instructions between labels.
  int most = 0;
  int multiply_adds = 0;
  int spills = 0;
  for (std::string line; std::getline(text, line);) {
    if (::testing::Value(line, ContainsRegex(GetParam().multiply_add))) ++multiply_adds;
    if (::testing::Value(line, ContainsRegex("([yz]mm|q[0-9]).*(%rsp|\\[sp)|%rsp.*[yz]mm")))
      ++spills;
    if (!line.starts_with(".L") &&
        !::testing::Value(line, ContainsRegex("\t(j[a-z]+|b\\.[a-z]+)\t")))
      continue;
    if (multiply_adds > 0) EXPECT_EQ(spills, 0);
    most = std::max(most, multiply_adds);
    multiply_adds = spills = 0;
  }
  EXPECT_GE(most, GetParam().target.vector_registers() * 3 / 4);
}

TEST_P(Assembly, AStreamedTransposeShufflesWholeVectors) {
  Module module = make_kernel({pointer_to(F32), pointer_to(F32)}, [](Builder& b, const Values& p) {
    const Value one = b.integer(I64, 1);
    const Value row = b.integer(I64, 4096);
    b.store(b.strided(p[1], {row, one}, {64, 64}), b.load(b.strided(p[0], {one, row}, {64, 64})));
  });
  walk(module.kernel().body, [](Op& op) {
    if (op.kind == Store) op.attrs.set("tf.streams", int64_t{1});
  });
  const std::string text = compile_to_assembly(module, {GetParam().target});
  EXPECT_THAT(text, ContainsRegex("\t(vunpcklps|zip1)\t"));
  EXPECT_THAT(text, ContainsRegex("\t(vmovntp[sd]|stnp)\t"));
  EXPECT_THAT(text, Not(HasSubstr("gather")));
}

TEST_P(Assembly, CodeSizeDoesNotFollowTheBlockSize) {
  const auto size = [](const Module& module) {
    return compile(module, {GetParam().target}).object.size();
  };
  EXPECT_LT(size(softmax(16384)), size(softmax(128)) * 5 / 4);
  EXPECT_LT(size(matmul(512)), size(matmul(128)) * 5 / 4);
}

INSTANTIATE_TEST_SUITE_P(
    EachTarget, Assembly,
    ::testing::Values(InstructionSet{"avx2", Target::avx2(), "vfmadd[0-9]+ps.*%ymm"},
                      InstructionSet{"avx512", Target::avx512(), "vfmadd[0-9]+ps.*%zmm"},
                      InstructionSet{"neon", Target::neon(), "fmla\tv[0-9]+\\.4s"}),
    [](const auto& info) { return info.param.name; });

TEST(Structure, SoftmaxIsThreeNestsThatKeepOnlyTheExponentials) {
  const Structure structure = structure_of(softmax(1024));
  EXPECT_EQ(structure.nests, 3);
  EXPECT_EQ(structure.buffers, 1);
}

TEST(Structure, AnUpdateInPlaceWithASecondResultNeedsNoScratch) {
  const Structure structure = structure_of(
      make_kernel({pointer_to(F32), pointer_to(F32), {I64}}, [](Builder& b, const Values& p) {
        const Shape shape{b.extent(p[2])};
        const auto at = [&](Value base) { return b.strided(base, {b.integer(I64, 1)}, shape); };
        const Value y = b.apply(Exp, {b.load(at(p[0]))});
        b.store(at(p[0]), y);
        b.store(at(p[1]), b.apply(NegF, {y}));
      }));
  EXPECT_EQ(structure.nests, 1);
  EXPECT_EQ(structure.buffers, 0);
}

TEST(Structure, AMatmulLoopHoldsItsOperandsAndOneAccumulator) {
  const Module module =
      make_kernel({pointer_to(F32), pointer_to(F32), {I32}}, [](Builder& b, const Values& p) {
        const Shape shape{32, 32};
        const Values strides{b.integer(I64, 32), b.integer(I64, 1)};
        const Values results =
            b.loop(b.integer(I32, 0), p[2], b.integer(I32, 1),
                   {b.broadcast(b.real(F32, 0), shape), b.strided(p[0], strides, shape)},
                   [](Builder& in, const Values& v) {
                     const Value x = in.load(v[2]);
                     return Values{in.create(Dot, {x, x, v[1]}, in.type(x)),
                                   in.add_ptr(v[2], in.integer(I32, 1024))};
                   });
        b.store(b.strided(p[1], strides, shape), results[0]);
      });
  EXPECT_EQ(structure_of(module).arena_bytes, 2 * 32 * 32 * 4);
}

TEST(Structure, ALookedUpRowIsReadAsWholeVectors) {
  const Module module = make_kernel(
      {pointer_to(I64), pointer_to(F32), pointer_to(F32), {I64}, {I64}},
      [](Builder& b, const Values& p) {
        const Dim rows = b.extent(p[3]);
        const Dim width = b.extent(p[4]);
        const Value one = b.integer(I64, 1);
        const Value row = b.load(b.strided(p[0], {one, one}, {rows, 1}));
        const Value at = b.apply(AddI, {b.apply(MulI, {row, p[4]}), b.iota({1, width}, 1)});
        b.store(b.strided(p[2], {p[4], one}, {rows, width}), b.load(b.add_ptr(p[1], at)));
      });
  EXPECT_EQ(structure_of(module).buffers, 0);
  EXPECT_THAT(compile_to_assembly(module, {Target::avx512()}), Not(HasSubstr("gather")));
}

/// A page between two that kill the process when they are touched.
class GuardedPage {
 public:
  GuardedPage()
      : size_(getpagesize()),
        start_(static_cast<char*>(
            mmap(nullptr, 3 * size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    mprotect(start_ + size_, size_, PROT_READ | PROT_WRITE);
  }
  ~GuardedPage() { munmap(start_, 3 * size_); }
  GuardedPage(const GuardedPage&) = delete;
  GuardedPage& operator=(const GuardedPage&) = delete;

  template <typename T>
  std::span<T> last(size_t count) const {
    return {reinterpret_cast<T*>(start_ + 2 * size_) - count, count};
  }

 private:
  size_t size_;
  char* start_;
};

TEST(Memory, NothingPastAMaskOrAnExtentIsTouched) {
  const GuardedPage from;
  const GuardedPage to;
  const Module negate =
      make_map(I8, I8, [](Builder& b, Value x) { return b.apply(SubI, {b.integer(I8, 0), x}); });
  for (const Target& target : runnable_targets()) {
    const CpuKernel on_floats(compile(softmax(256), {target}));
    const CpuKernel on_bytes(compile(negate, {target}));
    for (size_t n = 0; n <= 256; ++n) {
      std::ranges::fill(from.last<float>(n), 3.0F);
      launch(on_floats, 1, from.last<float>(n), to.last<float>(n), n);
      for (const float share : to.last<float>(n)) ASSERT_EQ(share, 1.0F / static_cast<float>(n));
      std::ranges::fill(from.last<int8_t>(n), 5);
      launch(on_bytes, 1, from.last<int8_t>(n), to.last<int8_t>(n), n);
      ASSERT_EQ(std::ranges::count(to.last<int8_t>(n), -5), n);
    }
  }
}

// Both ends of the page are reached, by steps that are known and by looked-up offsets.
template <typename T>
void expect_spaced_loads(Scalar scalar, const Target& target) {
  const GuardedPage page;
  const std::span<T> all = page.last<T>(getpagesize() / sizeof(T));
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<T>(i + 1);
  const auto kernel_for = [&](std::optional<int64_t> step) {
    const Module module =
        make_kernel({pointer_to(scalar), pointer_to(scalar), {I64}, pointer_to(I64)},
                    [&](Builder& b, const Values& p) {
                      const Shape shape{b.extent(p[2])};
                      const Value one = b.integer(I64, 1);
                      const Value offsets = b.load(b.strided(p[3], {one}, shape));
                      const Value from = step ? b.strided(p[0], {b.integer(I64, *step)}, shape)
                                              : b.add_ptr(p[0], offsets);
                      b.store(b.strided(p[1], {one}, shape), b.load(from));
                    });
    return compile(module, {target});
  };
  const auto expect_picks = [&](const CpuKernel& kernel, const std::vector<int64_t>& offsets) {
    const auto [least, most] = std::ranges::minmax(offsets);
    for (const int64_t start : {-least, std::ssize(all) - 1 - most}) {
      std::vector<T> out(offsets.size());
      launch(kernel, 1, all.subspan(start), out, out.size(), offsets);
      for (size_t i = 0; i < out.size(); ++i) ASSERT_EQ(out[i], all[start + offsets[i]]) << i;
    }
  };
  const CpuKernel looks_up(kernel_for(std::nullopt));
  for (const int64_t step : {-4, -2, -1, 2, 3, 4}) {
    const CpuKernel steps(kernel_for(step));
    std::vector<int64_t> spaced;
    std::vector<int64_t> near;
    for (int64_t n = 0; n < 70; ++n) {
      spaced.push_back(n * step);
      near.push_back(n / step + (n % 23 == 22 ? 20 : 0));
      expect_picks(steps, spaced);
      expect_picks(looks_up, near);
    }
  }
}

TEST(Memory, LanesThatAreCloseTogetherAreLoadedWithoutLeavingTheirPage) {
  for (const Target& target : runnable_targets()) {
    expect_spaced_loads<int16_t>(I16, target);
    expect_spaced_loads<int32_t>(I32, target);
    expect_spaced_loads<int64_t>(I64, target);
  }
}

TEST(Memory, AReductionOfNothingGivesItsIdentity) {
  const Module module =
      make_kernel({pointer_to(F32), pointer_to(F32), {I64}}, [](Builder& b, const Values& p) {
        const Value one = b.integer(I64, 1);
        const Value x = b.load(b.strided(p[0], {one, one}, {2, b.extent(p[2])}));
        b.store(b.strided(p[1], {one}, {2}), reduce(b, AddF, x));
        b.store(b.strided(b.add_ptr(p[1], b.integer(I64, 2)), {one}, {2}), reduce(b, MulF, x));
      });
  std::vector<float> out(4, 9);
  launch(CpuKernel(compile(module, {})), 1, 0, out, 0);
  EXPECT_EQ(out, std::vector<float>({0, 0, 1, 1}));
  EXPECT_FALSE(std::signbit(out[0]));
}

TEST(Compile, TakesVeryLongChains) {
  const Module module = make_map(I32, I32, [](Builder& b, Value x) {
    for (int i = 0; i < 4000; ++i)
      x = b.apply(AddI, {b.apply(XorI, {x, b.integer(I32, i)}), b.integer(I32, 3)});
    return x;
  });
  std::vector<int32_t> in(19);
  std::iota(in.begin(), in.end(), 0);
  std::vector<int32_t> out(in.size());
  launch(CpuKernel(compile(module, {})), 1, in, out, in.size());
  for (int32_t& x : in) {
    for (int i = 0; i < 4000; ++i) x = (x ^ i) + 3;
  }
  EXPECT_EQ(out, in);
}

TEST(Compile, NamesAnUnknownExternalFunction) {
  const Module module = make_map(
      F32, F32, [](Builder& b, Value x) { return b.call_extern("my_function", {x}, F32); });
  EXPECT_THAT([&] { compile(module, {}); },
              ::testing::ThrowsMessage<UserError>(HasSubstr("my_function")));
}

}  // namespace
}  // namespace tilefuse::cpu::testing
