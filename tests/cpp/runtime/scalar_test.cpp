#include "runtime/scalar.h"

#include <gtest/gtest.h>

#include <cmath>

#include "runtime/program.h"

namespace tilefuse::runtime {
namespace {

double decode(DType type, uint64_t bits) {
  return sym::real_value(decode_element(type, reinterpret_cast<const std::byte*>(&bits)));
}

uint64_t encode(ParamType type, double value) { return encode_param(type, sym::real_bits(value)); }

TEST(Scalar, SmallFloatsHaveTheirKnownValues) {
  EXPECT_EQ(decode(DType::F16, 0x7bff), 65504);
  EXPECT_EQ(decode(DType::F16, 0x8001), -std::ldexp(1, -24));
  EXPECT_EQ(decode(DType::BF16, 0x3fc0), 1.5);
  EXPECT_EQ(decode(DType::F8E4M3, 0x7e), 448);
  EXPECT_TRUE(std::isnan(decode(DType::F8E4M3, 0x7f)));
  EXPECT_EQ(decode(DType::F8E5M2, 0xfc), -INFINITY);
}

TEST(Scalar, EveryHalfSurvivesARoundTrip) {
  for (const auto& [dtype, param] :
       {std::pair(DType::F16, ParamType::F16), std::pair(DType::BF16, ParamType::BF16)}) {
    for (uint64_t bits = 0; bits <= 0xffff; ++bits) {
      const double value = decode(dtype, bits);
      if (std::isnan(value)) {
        ASSERT_TRUE(std::isnan(decode(dtype, encode(param, value))));
      } else {
        ASSERT_EQ(encode(param, value), bits);
      }
    }
  }
}

TEST(Scalar, RoundsToNearestEven) {
  EXPECT_EQ(encode(ParamType::F16, 2049), encode(ParamType::F16, 2048));
  EXPECT_EQ(encode(ParamType::F16, 2051), encode(ParamType::F16, 2052));
  EXPECT_EQ(encode(ParamType::F16, 65520), 0x7c00);
  EXPECT_EQ(encode(ParamType::F16, 1e-30), 0);
  EXPECT_EQ(encode(ParamType::F32, 1), 0x3f800000);
}

TEST(Scalar, KeysFollowTriton) {
  const LaunchArgument integer{.specialize = Specialize::Triton};
  EXPECT_EQ(key_of(integer, 1), kOne);
  EXPECT_EQ(key_of(integer, 0), kMultipleOf16);
  EXPECT_EQ(key_of(integer, 17), 0);
  EXPECT_EQ(key_of(integer, -(int64_t{1} << 31)), kMultipleOf16);
  EXPECT_EQ(key_of(integer, int64_t{1} << 31), kMultipleOf16 | kWide);
  EXPECT_EQ(key_of({.buffer = 0, .specialize = Specialize::Triton}, int64_t{1} << 40),
            kMultipleOf16);
  EXPECT_EQ(key_of({.specialize = Specialize::Width}, 32), 0);
  EXPECT_EQ(key_of({.specialize = Specialize::Alignment}, 1), 0);
  EXPECT_EQ(key_of({.specialize = Specialize::Value}, 33), 33);
}

}  // namespace
}  // namespace tilefuse::runtime
