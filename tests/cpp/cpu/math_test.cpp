#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <limits>
#include <numbers>
#include <random>

#include "cpu/harness.h"
#include "runtime/special_functions.h"

namespace tilefuse::cpu::testing {
namespace {

using tile::Scalar;
using Exact = long double;
using Random = std::mt19937_64;

template <typename T>
using Limits = std::numeric_limits<T>;
template <typename T>
constexpr Scalar kScalar = sizeof(T) == 4 ? Scalar::F32 : Scalar::F64;

template <typename T>
std::string symbol_of(const char* name) {
  return cat("__nv_", name, sizeof(T) == 4 ? "f" : "");
}

/// Infinite where a NaN, an infinity or the sign is wrong.
template <typename T>
double error_in_ulps(T actual, Exact exact) {
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(exact) || std::isnan(actual))
    return std::isnan(exact) == std::isnan(actual) ? 0 : INFINITY;
  if (std::signbit(actual) != std::signbit(exact)) return INFINITY;
  if (std::isinf(rounded) || std::isinf(actual)) return actual == rounded ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(exact), Limits<T>::min_exponent - 1);
  return static_cast<double>(
      std::ldexp(std::abs(actual - exact), Limits<T>::digits - 1 - exponent));
}

template <typename T>
runtime::CpuKernel unary_kernel(const char* name, const Target& target) {
  const auto call = [&](tile::Builder& b, tile::Value x) {
    return b.call_extern(symbol_of<T>(name), {x}, kScalar<T>);
  };
  return runtime::CpuKernel(compile(make_map(kScalar<T>, kScalar<T>, call), {target}));
}

template <typename T>
std::vector<T> results_of(const runtime::CpuKernel& kernel, const std::vector<T>& inputs) {
  std::vector<T> outputs(inputs.size());
  launch(kernel, 1, inputs, outputs, inputs.size());
  return outputs;
}

template <typename T>
T any(Random& random) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  return std::bit_cast<T>(static_cast<Bits>(random()));
}

double fraction(Random& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

template <typename T>
std::vector<T> edge_cases() {
  using L = Limits<T>;
  std::vector<T> inputs;
  for (const T x : std::initializer_list<T>{
           0, L::denorm_min(), L::min(), L::max(), L::infinity(), L::quiet_NaN(), 0.5, 1, 0x1p17,
           0x1p30, 0x1p60, std::log(L::max()), std::log(L::max()) + std::numbers::ln2_v<T>,
           std::log(L::denorm_min()) - std::numbers::ln2_v<T>, L::max_exponent,
           L::digits - L::min_exponent + T{0.5}}) {
    for (const T near : {std::nextafter(x, T{0}), x, std::nextafter(x, x * 2 + 1)}) {
      inputs.insert(inputs.end(), {near, -near});
    }
  }
  constexpr Exact kQuarterTurn = std::numbers::pi_v<Exact> / 2;
  for (int turns = 1; turns < 100000; turns += 7) inputs.push_back(turns * kQuarterTurn);
  for (int64_t turns = 1; turns < int64_t{1} << 31; turns += 1 + turns / 2000) {
    inputs.push_back(turns * kQuarterTurn);
  }
  for (int bits = 1; bits <= L::digits; ++bits) {
    for (const T step : {1, -1}) inputs.push_back(1 + std::ldexp(step, -bits));
  }
  return inputs;
}

struct Function {
  const char* name;
  Exact (*reference)(Exact);
  double ulps;  ///< As in docs/cpu-backend.md.
  bool for_doubles = true;
};

/// Checks the edge cases, and then the inputs that `more` gives until it gives none.
template <typename T>
void expect_within(const Function& function, const Target& target,
                   const std::function<std::vector<T>()>& more) {
  const runtime::CpuKernel kernel = unary_kernel<T>(function.name, target);
  double worst = 0;
  T worst_input = 0;
  for (std::vector<T> inputs = edge_cases<T>(); !inputs.empty(); inputs = more()) {
    const std::vector<T> outputs = results_of(kernel, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double error = error_in_ulps(outputs[i], function.reference(inputs[i]));
      if (error > worst) std::tie(worst, worst_input) = std::pair(error, inputs[i]);
    }
  }
  EXPECT_LE(worst, function.ulps) << "at " << std::hexfloat << worst_input << " on " << target.cpu;
  ::testing::Test::RecordProperty(cat(target.cpu, '-', sizeof(T)), std::to_string(worst));
}

class Math : public ::testing::TestWithParam<Function> {};

// TILEFUSE_MATH_STRIDE=1 tries every float, and as many doubles.
TEST_P(Math, StaysWithinItsBound) {
  constexpr size_t kBatch = 65536;
  const char* setting = std::getenv("TILEFUSE_MATH_STRIDE");
  const uint64_t stride = setting != nullptr ? std::strtoull(setting, nullptr, 10) : 8191;
  for (const Target& target : runnable_targets()) {
    uint64_t bits = 0;
    expect_within<float>(GetParam(), target, [&] {
      std::vector<float> inputs;
      for (; bits <= UINT32_MAX && inputs.size() < kBatch; bits += stride) {
        inputs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
      }
      return inputs;
    });
    if (!GetParam().for_doubles) continue;
    Random random(0);
    expect_within<double>(GetParam(), target, [&, left = UINT32_MAX / stride]() mutable {
      std::vector<double> inputs;
      for (; left > 0 && inputs.size() < kBatch; --left) {
        // Nearly all doubles are huge or tiny, and few functions are hard there.
        const int exponent =
            left % 2 == 0 ? static_cast<int>(random() % 4) : static_cast<int>(random() % 70) - 35;
        inputs.push_back(left % 8 == 1 ? any<double>(random)
                                       : std::ldexp(2 * fraction(random) - 1, exponent));
      }
      return inputs;
    });
  }
}

/// Checks all pairs of edge cases, and 200,000 that `draw` gives.
template <typename T>
void expect_within(double ulps, const char* name, Exact (*reference)(Exact, Exact),
                   const std::function<std::pair<T, T>(Random&)>& draw) {
  using L = Limits<T>;
  const tile::Type reals = pointer_to(kScalar<T>);
  std::vector<T> x;
  std::vector<T> y;
  const std::vector<T> edges = {0,
                                -0.0,
                                1,
                                -1,
                                2,
                                -2,
                                0.5,
                                -3,
                                L::min() / 1000,
                                L::max() / 1000,
                                L::infinity(),
                                -L::infinity(),
                                L::quiet_NaN()};
  for (const T a : edges) {
    x.insert(x.end(), edges.size(), a);
    y.insert(y.end(), edges.begin(), edges.end());
  }
  Random random(0);
  for (int i = 0; i < 200000; ++i) std::tie(x.emplace_back(), y.emplace_back()) = draw(random);
  const tile::Module module = make_kernel({reals, reals, reals}, [&](tile::Builder& b,
                                                                     const tile::Values& p) {
    const auto at = [&](int i) {
      return b.strided(p[i], {b.integer(Scalar::I64, 1)}, {std::ssize(x)});
    };
    b.store(at(2), b.call_extern(symbol_of<T>(name), {b.load(at(0)), b.load(at(1))}, kScalar<T>));
  });
  for (const Target& target : runnable_targets()) {
    std::vector<T> out(x.size());
    launch(runtime::CpuKernel(compile(module, {target})), 1, x, y, out);
    for (size_t i = 0; i < x.size(); ++i) {
      ASSERT_LE(error_in_ulps(out[i], reference(x[i], y[i])), ulps) << x[i] << ", " << y[i];
    }
  }
}

/// The sides of a right triangle, most often of like lengths.
template <typename T>
std::pair<T, T> sides(Random& random) {
  const T y = any<T>(random);
  const auto near = static_cast<T>(y * (8 * fraction(random) - 4));
  return {y, random() % 4 == 0 ? any<T>(random) : near};
}

TEST(Pow, StaysWithinItsBound) {
  // Results cover all the floats, from bases near 1 and far from it.
  expect_within<float>(1.5, "pow", ::powl, [](Random& random) {
    const float x = random() % 2 == 0 ? std::abs(any<float>(random))
                                      : static_cast<float>(0.5 + fraction(random));
    return std::pair(x, static_cast<float>((fraction(random) * 300 - 160) / std::log2(x)));
  });
}

TEST(Atan2, StaysWithinItsBound) {
  expect_within<float>(2.5, "atan2", ::atan2l, sides<float>);
  expect_within<double>(2.5, "atan2", ::atan2l, sides<double>);
}

TEST(Hypot, StaysWithinItsBound) {
  expect_within<float>(1.5, "hypot", ::hypotl, sides<float>);
  expect_within<double>(1.5, "hypot", ::hypotl, sides<double>);
}

TEST(Fmod, IsExact) {
  // Quotients are of all sizes, and half are next to a whole number.
  expect_within<float>(0, "fmod", ::fmodl, [](Random& random) {
    const auto y = any<float>(random);
    const double quotient = std::exp2(32 * fraction(random) - 2) * (random() % 2 == 0 ? 1 : -1);
    return std::pair(static_cast<float>(y * (random() % 2 == 0 ? std::round(quotient) : quotient)),
                     y);
  });
}

template <typename T>
void expect_exactly(const char* name, const std::vector<T>& inputs, const std::vector<T>& outputs) {
  for (const Target& target : runnable_targets()) {
    EXPECT_EQ(results_of(unary_kernel<T>(name, target), inputs), outputs) << name;
  }
}

template <typename T>
void expect_exact_powers() {
  std::vector<T> exponents;
  std::vector<T> powers;
  for (int n = Limits<T>::min_exponent - Limits<T>::digits; n < Limits<T>::max_exponent; ++n) {
    exponents.push_back(n);
    powers.push_back(std::ldexp(T{1}, n));
  }
  expect_exactly("exp2", exponents, powers);
  expect_exactly("log2", powers, exponents);

  exponents.clear();
  powers.clear();
  for (int n = Limits<T>::min_exponent10; n <= Limits<T>::max_exponent10; ++n) {
    exponents.push_back(n);
    powers.push_back(static_cast<T>(std::pow(10.0L, n)));
  }
  expect_exactly("log10", powers, exponents);
}

TEST(Powers, OfTwoAndTenAreExact) {
  expect_exact_powers<float>();
  expect_exact_powers<double>();
}

// Otherwise floor(log(x) / log(2)) would not be eager's.
TEST(Powers, OfTwoHaveTheNearestLogarithmInDoubles) {
  std::vector<double> powers;
  std::vector<double> logarithms;
  for (int n = -1074; n < 1024; ++n) {
    powers.push_back(std::ldexp(1.0, n));
    logarithms.push_back(static_cast<double>(n * std::numbers::ln2_v<Exact>));
  }
  expect_exactly("log", powers, logarithms);
}

template <typename T>
void expect_exact_ones() {
  constexpr T kPi = std::numbers::pi_v<T>;
  for (const char* name : {"exp", "cos", "cosh", "erfc"}) expect_exactly<T>(name, {0}, {1});
  expect_exactly<T>("sin", {kPi / 2, -kPi / 2}, {1, -1});
  expect_exactly<T>("acos", {-1, 0, 1}, {kPi, kPi / 2, 0});
  expect_exactly<T>("tanh", {20, -Limits<T>::infinity()}, {1, -1});
  expect_exactly<T>("expm1", {-40, -Limits<T>::infinity()}, {-1, -1});
}

TEST(WellKnownValues, AreExact) {
  expect_exact_ones<float>();
  expect_exact_ones<double>();
}

template <typename T>
void expect_between(const char* name, T least, T most) {
  std::vector<T> inputs = edge_cases<T>();
  std::erase_if(inputs, [](T x) { return !std::isfinite(x); });
  Random random(0);
  for (int i = 0; i < 100000; ++i) {
    inputs.push_back(std::ldexp(2 * fraction(random) - 1, 6 - static_cast<int>(random() % 40)));
  }
  for (const Target& target : runnable_targets()) {
    const auto [low, high] = std::ranges::minmax(results_of(unary_kernel<T>(name, target), inputs));
    EXPECT_GE(low, least) << name;
    EXPECT_LE(high, most) << name;
  }
}

// A step outside would be a NaN in the inverse function.
TEST(Results, StayInTheirRanges) {
  for (const char* name : {"sin", "cos", "tanh", "erf"}) {
    expect_between<float>(name, -1, 1);
    expect_between<double>(name, -1, 1);
  }
  expect_between<float>("erfc", 0, 2);
  for (const auto& [name, least] : {std::pair{"cosh", 1.0F}, {"exp", 0.0F}, {"expm1", -1.0F}}) {
    expect_between<float>(name, least, INFINITY);
    expect_between<double>(name, least, INFINITY);
  }
}

Exact erfinv(Exact y) { return runtime::special::erfinv(static_cast<double>(y)); }

INSTANTIATE_TEST_SUITE_P(Inlined, Math,
                         ::testing::ValuesIn(std::vector<Function>{
                             {"exp", ::expl, 1.5},
                             {"exp2", ::exp2l, 1.5},
                             {"expm1", ::expm1l, 2},
                             {"log", ::logl, 1.5},
                             {"log2", ::log2l, 2.5},
                             {"log1p", ::log1pl, 2},
                             {"sin", ::sinl, 2.5},
                             {"cos", ::cosl, 2.5},
                             {"log10", ::log10l, 2.5, false},
                             {"tan", ::tanl, 4.5},
                             {"asin", ::asinl, 2.5},
                             {"acos", ::acosl, 2},
                             {"atan", ::atanl, 2},
                             {"sinh", ::sinhl, 3},
                             {"cosh", ::coshl, 2.5},
                             {"tanh", ::tanhl, 3},
                             {"asinh", ::asinhl, 3},
                             {"acosh", ::acoshl, 3},
                             {"atanh", ::atanhl, 3},
                             {"erf", ::erfl, 3, false},
                             {"erfc", ::erfcl, 1.5, false},
                             {"erfinv", erfinv, 3.5, false},
                             {"rsqrt", [](Exact x) { return 1 / std::sqrt(x); }, 1.5}}),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace tilefuse::cpu::testing
