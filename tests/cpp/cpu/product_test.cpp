#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <random>
#include <span>
#include <sstream>

#include "cpu/harness.h"

namespace tilefuse::cpu::testing {
namespace {

using tile::Scalar;

struct Form {
  bool flips_a;
  bool flips_b;
  int64_t block_rows;
  int64_t block_columns;
};

/// The parameters are (a, b, out, rows, columns, depth).
tile::Module make_product(const Form& form) {
  const tile::Type floats = pointer_to(Scalar::F32);
  const tile::Type size{Scalar::I64};
  return make_kernel(
      {floats, floats, floats, size, size, size}, [&](tile::Builder& b, const tile::Values& p) {
        const tile::Value one = b.integer(Scalar::I64, 1);
        const tile::Shape shape{b.extent(p[3]), b.extent(p[4])};
        const tile::Value product =
            b.create(tile::OpKind::Product,
                     {p[0], form.flips_a ? one : p[5], form.flips_a ? p[3] : one, p[1],
                      form.flips_b ? one : p[4], form.flips_b ? p[5] : one, p[5]},
                     {Scalar::F32, 0, shape},
                     {{"rows", form.block_rows},
                      {"columns", form.block_columns},
                      {"likelyRows", int64_t{64}},
                      {"likelyColumns", int64_t{640}}});
        b.store(b.strided(p[2], {p[4], one}, shape), product);
      });
}

/// Floats that end where readable memory does.
class Fenced {
 public:
  explicit Fenced(size_t count) : count_(count) {
    const auto page = static_cast<size_t>(getpagesize());
    readable_ = (count * sizeof(float) / page + 1) * page;
    mapped_ = readable_ + page;
    memory_ =
        static_cast<char*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    EXPECT_EQ(mprotect(memory_, readable_, PROT_READ | PROT_WRITE), 0);
  }
  ~Fenced() { munmap(memory_, mapped_); }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;

  float* data() const { return reinterpret_cast<float*>(memory_ + readable_) - count_; }
  std::span<float> all() const { return {data(), count_}; }

 private:
  size_t count_;
  size_t readable_;
  size_t mapped_;
  char* memory_;
};

// Small integers make every sum exact, in any order.
void check(const runtime::CpuKernel& kernel, const Form& form, std::mt19937& random) {
  const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
  const int64_t rows = 1 + below(30);
  const int64_t columns = 1 + below(110);
  const int64_t depth = below(2) == 0 ? below(10) : below(450);
  const Fenced a(rows * depth);
  const Fenced b(depth * columns);
  const Fenced out(rows * columns);
  for (const Fenced* operand : {&a, &b}) {
    for (float& x : operand->all()) x = static_cast<float>(below(9) - 4);
  }
  launch(kernel, 1, a, b, out, rows, columns, depth);
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int64_t row = i / columns;
    const int64_t column = i % columns;
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      sum += a.data()[form.flips_a ? k * rows + row : row * depth + k] *
             b.data()[form.flips_b ? column * depth + k : k * columns + column];
    }
    ASSERT_EQ(out.data()[i], sum) << rows << 'x' << depth << 'x' << columns << " at " << i;
  }
}

TEST(Product, IsExactAndStaysInsideItsOperands) {
  std::mt19937 random(0);
  for (const Target& target : runnable_targets()) {
    for (const Form& form : {Form{false, true, 6, 16}, Form{false, false, 4, 24},
                             Form{true, true, 9, 48}, Form{true, false, 1, 8}}) {
      const runtime::CpuKernel kernel(compile(make_product(form), {.target = target}));
      for (int trial = 0; trial < 25; ++trial) check(kernel, form, random);
    }
  }
}

TEST(Product, MultipliesWholeVectorsOnEveryTarget) {
  const auto uses = [](const Target& target, int64_t rows, int64_t columns, std::string_view op,
                       std::string_view operand) {
    std::istringstream lines(
        compile_to_assembly(make_product({false, true, rows, columns}), {.target = target}));
    int count = 0;
    for (std::string line; std::getline(lines, line);) {
      count += line.find(op) != std::string::npos && line.find(operand) != std::string::npos;
    }
    return count > rows;
  };
  EXPECT_TRUE(uses(Target::avx2(), 6, 16, "vfmadd", "ymm"));
  EXPECT_TRUE(uses(Target::avx512(), 9, 48, "vfmadd", "zmm"));
  EXPECT_TRUE(uses(Target::neon(), 6, 16, "fmla", ".4s"));
}

}  // namespace
}  // namespace tilefuse::cpu::testing
