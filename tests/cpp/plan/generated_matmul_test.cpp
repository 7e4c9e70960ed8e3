#include "plan/generated_matmul.h"

#include <gtest/gtest.h>

#include <string_view>

#include "graph/convolution.h"

namespace tilefuse::plan {
namespace {

constexpr std::string_view kSse2 = "+sse2";
constexpr std::string_view kAmd = "+avx2,+sse4a";
constexpr std::string_view kIntel = "+avx2";
constexpr std::string_view kAmx = "+amx-bf16,+avx2,+avx512bw";
constexpr std::string_view kAmxWithHalves = "+amx-bf16,+amx-fp16,+avx2,+avx512bw";

Options options_for(std::string_view features) {
  Options options;
  options.cpu_target.features = features;
  return options;
}

class WhoMultiplies : public testing::Test {
 protected:
  graph::Node matmul(DType dtype = DType::F32) {
    return {graph::Matmul{},
            {tensor({64, 96}, dtype), tensor({96, 128}, dtype)},
            {tensor({64, 128}, dtype)}};
  }

  graph::Node convolution() {
    graph::LibraryCall call{.op = "aten::convolution"};
    call.arguments.resize(graph::kConvolutionGroups + 1);
    for (const int list :
         {graph::kConvolutionStride, graph::kConvolutionPadding, graph::kConvolutionDilation}) {
      call.arguments[list].value = std::vector<graph::Scalar>{{1}};
    }
    call.arguments[graph::kConvolutionIsTransposed].value = graph::Scalar{0};
    call.arguments[graph::kConvolutionGroups].value = graph::Scalar{1};
    return {call, {tensor({1, 8, 32, 32}), tensor({16, 8, 3, 3})}, {tensor({1, 16, 32, 32})}};
  }

  std::string_view runs(const graph::Node& node, const Options& options) const {
    if (!generates_matmul(graph_, product_of(node), options)) return "library";
    return races_library(node, options) ? "the faster" : "ours";
  }

  static fusion::Contraction product_of(const graph::Node& node) {
    return fusion::contraction_of(node).value();
  }

 private:
  graph::View tensor(const sym::Exprs& sizes, DType dtype = DType::F32) {
    return graph_.add_tensor(graph::contiguous(dtype, sizes), Device{});
  }

  graph::Graph graph_;
};

TEST_F(WhoMultiplies, AMatmulIsTimedExceptOnAmds) {
  EXPECT_EQ(runs(matmul(), options_for(kAmd)), "ours");
  for (const auto features : {kSse2, kIntel, kAmx}) {
    EXPECT_EQ(runs(matmul(), options_for(features)), "the faster") << features;
  }
}

TEST_F(WhoMultiplies, AConvolutionIsOursWithAvx2) {
  EXPECT_EQ(runs(convolution(), options_for(kSse2)), "library");
  for (const auto features : {kAmd, kIntel, kAmx}) {
    EXPECT_EQ(runs(convolution(), options_for(features)), "ours") << features;
  }
}

TEST_F(WhoMultiplies, NothingIsTimedIfResultsMustRepeat) {
  for (const auto features : {kSse2, kAmd, kIntel}) {
    Options options = options_for(features);
    options.deterministic = true;
    EXPECT_EQ(runs(matmul(), options), features == kSse2 ? "library" : "ours") << features;
  }
}

TEST_F(WhoMultiplies, TheLibraryKeepsWhatItMayRoundForAmx) {
  using enum Float32Math;
  for (const auto features : {kIntel, kAmx, kAmxWithHalves}) {
    for (const Float32Math math : {Exact, Tf32, Bf16}) {
      SCOPED_TRACE(cat(features, ' ', static_cast<int>(math)));
      const bool uses_amx =
          (math == Bf16 && features != kIntel) || (math == Tf32 && features == kAmxWithHalves);
      Options options = options_for(features);
      options.matmul_math = math;
      EXPECT_EQ(panel_width(product_of(matmul()), options) == 0, uses_amx);
      EXPECT_NE(panel_width(product_of(matmul(DType::F64)), options), 0);
      EXPECT_EQ(runs(matmul(), options), "the faster");
      EXPECT_EQ(runs(convolution(), options), "ours");
      options.convolution_math = math;
      EXPECT_EQ(runs(convolution(), options), uses_amx ? "library" : "ours");
    }
  }
}

}  // namespace
}  // namespace tilefuse::plan
