#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <limits>
#include <random>

#include "cpu/harness.h"

namespace tilefuse::cpu::testing {
namespace {

using tile::Scalar;
using Limits = std::numeric_limits<float>;

struct Function {
  const char* name;
  double (*reference)(double);
  double ulps;  ///< As in docs/cpu-backend.md.
};

/// Infinite where a NaN, an infinity or the sign is wrong.
double error_in_ulps(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(actual))
    return std::isnan(exact) == std::isnan(actual) ? 0 : INFINITY;
  if (std::signbit(actual) != std::signbit(exact)) return INFINITY;
  if (std::isinf(rounded) || std::isinf(actual)) return actual == rounded ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return std::ldexp(std::abs(actual - exact), Limits::digits - 1 - exponent);
}

std::vector<float> edge_cases() {
  std::vector<float> inputs;
  for (const float x :
       {0.0F, Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity(),
        Limits::quiet_NaN(), 1.0F, 88.72283F, 103.97208F, 128.0F, 149.5F, 0x1p17F}) {
    for (const float near : {std::nextafter(x, 0.0F), x, std::nextafter(x, INFINITY)}) {
      inputs.insert(inputs.end(), {near, -near});
    }
  }
  for (int turns = 1; turns < 100000; turns += 7)
    inputs.push_back(static_cast<float>(turns * M_PI_2));
  return inputs;
}

class Math : public ::testing::TestWithParam<Function> {};

// TILEFUSE_MATH_STRIDE=1 tries every float.
TEST_P(Math, StaysWithinItsBound) {
  const Function& function = GetParam();
  const char* setting = std::getenv("TILEFUSE_MATH_STRIDE");
  const uint64_t stride = setting != nullptr ? std::strtoull(setting, nullptr, 10) : 8191;
  const tile::Module module =
      make_map(Scalar::F32, Scalar::F32, [&](tile::Builder& b, tile::Value x) {
        return b.call_extern(cat("__nv_", function.name, "f"), {x}, Scalar::F32);
      });
  for (const Target& target : runnable_targets()) {
    const runtime::CpuKernel kernel(compile(module, {target}));
    double worst = 0;
    float worst_input = 0;
    std::vector<float> inputs = edge_cases();
    for (uint64_t bits = 0; bits <= UINT32_MAX; inputs.clear()) {
      for (; bits <= UINT32_MAX && inputs.size() < 65536; bits += stride) {
        inputs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
      }
      std::vector<float> outputs(inputs.size());
      launch(kernel, 1, inputs, outputs, inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        const double error = error_in_ulps(outputs[i], function.reference(inputs[i]));
        if (error > worst) std::tie(worst, worst_input) = std::pair(error, inputs[i]);
      }
    }
    EXPECT_LE(worst, function.ulps) << "at " << worst_input << " on " << target.cpu;
    RecordProperty(target.cpu, std::to_string(worst));
  }
}

/// Checks all pairs of edge cases, and 200,000 that `draw` gives.
void expect_within(double ulps, const char* name, double (*reference)(double, double),
                   const std::function<std::pair<float, float>(std::mt19937&)>& draw) {
  const tile::Type floats = pointer_to(Scalar::F32);
  std::vector<float> x;
  std::vector<float> y;
  const std::vector<float> edges = {0.0F, -0.0F,  1,     -1,       2,         -2, 0.5F,
                                    -3,   1e-42F, 1e30F, INFINITY, -INFINITY, NAN};
  for (const float a : edges) {
    x.insert(x.end(), edges.size(), a);
    y.insert(y.end(), edges.begin(), edges.end());
  }
  std::mt19937 random(0);
  for (int i = 0; i < 200000; ++i) std::tie(x.emplace_back(), y.emplace_back()) = draw(random);
  const tile::Module module =
      make_kernel({floats, floats, floats}, [&](tile::Builder& b, const tile::Values& p) {
        const auto at = [&](int i) {
          return b.strided(p[i], {b.integer(Scalar::I64, 1)}, {std::ssize(x)});
        };
        b.store(at(2), b.call_extern(cat("__nv_", name, "f"), {b.load(at(0)), b.load(at(1))},
                                     Scalar::F32));
      });
  for (const Target& target : runnable_targets()) {
    std::vector<float> out(x.size());
    launch(runtime::CpuKernel(compile(module, {target})), 1, x, y, out);
    for (size_t i = 0; i < x.size(); ++i) {
      ASSERT_LE(error_in_ulps(out[i], reference(x[i], y[i])), ulps) << x[i] << ", " << y[i];
    }
  }
}

float any_float(std::mt19937& random) {
  return std::bit_cast<float>(static_cast<uint32_t>(random()));
}
double fraction(std::mt19937& random) { return static_cast<double>(random()) * 0x1p-32; }

TEST(Pow, StaysWithinItsBound) {
  // Results cover all the floats, from bases near 1 and far from it.
  expect_within(1.5, "pow", ::pow, [](std::mt19937& random) {
    const float x = random() % 2 == 0 ? std::abs(any_float(random))
                                      : static_cast<float>(0.5 + fraction(random));
    return std::pair(x, static_cast<float>((fraction(random) * 300 - 160) / std::log2(x)));
  });
}

TEST(Atan2, StaysWithinItsBound) {
  expect_within(2.5, "atan2", ::atan2, [](std::mt19937& random) {
    const float y = any_float(random);
    const auto near = static_cast<float>(y * (8 * fraction(random) - 4));
    return std::pair(y, random() % 4 == 0 ? any_float(random) : near);
  });
}

TEST(Fmod, IsExact) {
  // Quotients are of all sizes, and half are next to a whole number.
  expect_within(0, "fmod", ::fmod, [](std::mt19937& random) {
    const float y = any_float(random);
    const double quotient = std::exp2(32 * fraction(random) - 2) * (random() % 2 == 0 ? 1 : -1);
    return std::pair(static_cast<float>(y * (random() % 2 == 0 ? std::round(quotient) : quotient)),
                     y);
  });
}

TEST(Log10, OfAPowerOfTenIsWhole) {
  const tile::Module module =
      make_map(Scalar::F32, Scalar::F32, [](tile::Builder& b, tile::Value x) {
        return b.call_extern("__nv_log10f", {x}, Scalar::F32);
      });
  std::vector<float> inputs;
  std::vector<float> exponents;
  for (int n = -37; n <= 38; ++n) {
    inputs.push_back(static_cast<float>(std::pow(10.0, n)));
    exponents.push_back(static_cast<float>(n));
  }
  for (const Target& target : runnable_targets()) {
    std::vector<float> outputs(inputs.size());
    launch(runtime::CpuKernel(compile(module, {target})), 1, inputs, outputs, inputs.size());
    EXPECT_EQ(outputs, exponents);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Inlined, Math,
    ::testing::Values(
        Function{"exp", ::exp, 1.5}, Function{"exp2", ::exp2, 1.5}, Function{"expm1", ::expm1, 2},
        Function{"log", ::log, 1.5}, Function{"log2", ::log2, 2.5}, Function{"log1p", ::log1p, 2},
        Function{"sin", ::sin, 2.5}, Function{"cos", ::cos, 2.5}, Function{"log10", ::log10, 2.5},
        Function{"tan", ::tan, 4.5}, Function{"asin", ::asin, 2.5}, Function{"acos", ::acos, 2},
        Function{"atan", ::atan, 2}, Function{"sinh", ::sinh, 3}, Function{"cosh", ::cosh, 2.5},
        Function{"tanh", ::tanh, 3}, Function{"erf", ::erf, 3},
        Function{"rsqrt", [](double x) { return 1 / std::sqrt(x); }, 1.5}),
    [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace tilefuse::cpu::testing
