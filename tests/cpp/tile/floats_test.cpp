#include "tile/floats.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

namespace tilefuse::tile {
namespace {

constexpr Scalar kNarrow[] = {Scalar::F8E4M3,     Scalar::F8E5M2, Scalar::F8E4M3FNUZ,
                              Scalar::F8E5M2FNUZ, Scalar::F16,    Scalar::BF16};

TEST(Floats, EveryBitPatternSurvivesADouble) {
  for (const Scalar scalar : kNarrow) {
    for (uint64_t bits = 0; bits >> bit_width(scalar) == 0; ++bits) {
      ASSERT_EQ(encode_float(scalar, decode_float(scalar, bits)), bits) << name_of(scalar);
    }
  }
}

TEST(Floats, TiesGoToEven) {
  for (const Scalar scalar : kNarrow) {
    for (uint64_t bits = 0; decode_float(scalar, bits) < largest_float(scalar); ++bits) {
      const double tie = (decode_float(scalar, bits) + decode_float(scalar, bits + 1)) / 2;
      ASSERT_EQ(encode_float(scalar, tie), bits + bits % 2) << name_of(scalar);
      ASSERT_EQ(encode_float(scalar, tie, Rounding::TowardZero), bits) << name_of(scalar);
    }
  }
}

TEST(Floats, RoundsToSingleAsTheProcessorDoes) {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> digits(-2, 2);
  for (int i = 0; i < 20000; ++i) {
    const double value = std::ldexp(digits(random), i % 280 - 154);
    ASSERT_EQ(encode_float(Scalar::F32, value), std::bit_cast<uint32_t>(static_cast<float>(value)));
  }
}

TEST(Floats, Limits) {
  EXPECT_EQ(largest_float(Scalar::F8E4M3), 448);
  EXPECT_EQ(largest_float(Scalar::F8E4M3FNUZ), 240);
  EXPECT_EQ(largest_float(Scalar::F8E5M2), 57344);
  EXPECT_EQ(round_float(Scalar::F16, 65519), 65504);
  EXPECT_EQ(round_float(Scalar::F16, -65520), -INFINITY);
  EXPECT_EQ(round_float(Scalar::F16, 1e300, Rounding::TowardZero), 65504);
  EXPECT_TRUE(std::isnan(round_float(Scalar::F8E4M3, 480)));
}

}  // namespace
}  // namespace tilefuse::tile
