#include "tile/text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "support/error.h"
#include "tile/builder.h"
#include "tile/verify.h"

namespace tilefuse::tile {
namespace {

using testing::HasSubstr;

// In the style of Triton's printer, with the spellings of both its oldest and newest versions.
constexpr std::string_view kSample = R"mlir(#loc = loc("model.py":7:0)
#hint = #llvm.loop_licm<disable = true>
#annotation = #llvm.loop_annotation<licm = #hint>
module {
  tt.func private @"helper<1>"(%x: i32) -> (i32, i32) attributes {noinline = true} {
    %c-1_i32 = arith.constant -1 : i32
    tt.return %x, %c-1_i32 : i32, i32
  }
  tt.func public @k(%p: !tt.ptr<f16> {tt.divisibility = 16 : i32} loc("out"(#loc)), %n: i32 loc("n"(#loc))) {
    %true = arith.constant true
    %tenth = arith.constant dense<9.997550e-02> : tensor<4xf16>
    %low = arith.constant dense<0xFC00> : tensor<4xf16>
    %i = tt.make_range {end = 4 : i32, start = 0 : i32} : tensor<4xi32> loc(#loc3)
    %b:2 = tt.call @"helper<1>"(%n) : (i32) -> (i32, i32)
    %c = arith.cmpi slt, %b#1, %n : i32
    cf.cond_br %c, ^bb1(%n : i32), ^bb2
  ^bb1(%unused: i32):  // 2 preds: ^bb0, ^bb2
    tt.return
  ^bb2:  // pred: ^bb0
    %0 = tt.splat %p : !tt.ptr<f16> -> tensor<4x!tt.ptr<f16>>
    %1 = tt.addptr %0, %i {tt.contiguity = dense<4> : tensor<1xi32>} : tensor<4x!tt.ptr<f16>>, tensor<4xi32>
    %2 = tt.load %1 evictionPolicy = evict_last : tensor<4x!tt.ptr<f16>>
    %3 = tt.load %1 {cachePolicy = #tt.cache_policy<cache_modifier = cg, eviction_policy = evict_last>} : tensor<4x!tt.ptr<f16>>
    %4 = arith.select %true, %2, %low : tensor<4xf16>
    %5 = tt.clampf %4, %3, %tenth, propagateNan = all : tensor<4xf16>
    %6 = "tt.reduce"(%5) <{axis = 0 : i32}> ({
    ^bb0(%l: f16 loc(unknown), %r: f16 loc(fused[#loc, #loc1])):
      %s = arith.addf %l, %r : f16
      tt.reduce.return %s : f16
    }) : (tensor<4xf16>) -> f16
    scf.for %j = %n to %b#0 step %n  : i32 {
      scf.if %c {
        tt.store %p, %6 : !tt.ptr<f16>
      }
      gpu.barrier
      ttg.barrier all
    } {llvm.loop_annotation = #annotation, tt.flatten}
    %7 = tt.elementwise_inline_asm "mov.b32 $0, %tid.x; \22" {constraints = "=r,r", pure = true} %i : tensor<4xi32> -> tensor<4xi32>
    %d = tt.make_tensor_descriptor %p, [%n], [%n] : <f16>, <4xf16>
    tt.descriptor_store %d[%b#1], %5 : !tt.tensordesc<4xf16>, tensor<4xf16>
    tt.print " x: \C3\A9" {hex = false, isSigned = array<i32: 1>} : %7 : tensor<4xi32>
    cf.br ^bb1(%n : i32)
  } loc(#loc)
} loc(#loc)
#loc1 = loc("/lib/triton/language/standard.py":200:4)
#loc2 = loc("model.py":9:11 to :14)
#loc3 = loc("i"(callsite(#loc1 at #loc2)))
)mlir";

const Op& first(const Module& module, OpKind kind) {
  const Op* found = nullptr;
  walk(module.kernel().body, [&](const Op& op) {
    if (found == nullptr && op.kind == kind) found = &op;
  });
  TF_CHECK(found != nullptr);
  return *found;
}

std::string error_of(std::string_view text) {
  try {
    parse(text);
  } catch (const UserError& error) {
    return error.what();
  }
  return "no error";
}

std::string kernel_with(std::string_view body) {
  return cat("module {\ntt.func public @k(%c: i1, %n: i32) {\n", body, "\ntt.return\n}\n}");
}

TEST(Parse, KeepsNamesAndTheUsersLine) {
  const Module module = parse(kSample);
  EXPECT_EQ(module.kernel().name, "k");
  EXPECT_THAT(module.kernel().param_names, testing::ElementsAre("out", "n"));
  EXPECT_EQ(module.kernel().param_attrs[0].integer("tt.divisibility"), 16);
  EXPECT_EQ(module.describe(first(module, OpKind::MakeRange).location), "model.py:9");
  EXPECT_EQ(first(module, OpKind::Print).attrs.text("prefix"), " x: é");
}

TEST(Parse, RoundsConstantsToTheirType) {
  const Module module = parse(kSample);
  const std::vector<Op>& ops = module.kernel().body.blocks[0].ops;
  EXPECT_EQ(ops[1].attrs.real("value"), 1638.0 / 16384);
  EXPECT_EQ(ops[2].attrs.real("value"), -INFINITY);
}

TEST(Parse, OrdersBlocksSoThatBranchesLeadForward) {
  const Module module = parse(kSample);
  EXPECT_EQ(module.kernel().body.blocks.back().ops.back().kind, OpKind::Return);
}

TEST(Text, CarriesThroughWhatItDoesNotKnow) {
  const std::string text = print(parse(kSample));
  EXPECT_THAT(
      text, HasSubstr(R"(asm "mov.b32 $0, %tid.x; \22" {constraints = "=r,r", pure = true} %5 :)"));
  EXPECT_THAT(text, HasSubstr("#llvm.loop_annotation<licm = #llvm.loop_licm<disable = true>>"));
  EXPECT_THAT(text,
              HasSubstr("#tt.cache_policy<cache_modifier = cg, eviction_policy = evict_last>"));
  EXPECT_THAT(text, HasSubstr("[%7], %14 : !tt.tensordesc<4xf16>, tensor<4xf16>"));
  EXPECT_THAT(text, HasSubstr("ttg.barrier all"));
  EXPECT_EQ(print(parse(text)), text);
}

TEST(Text, OurOwnOpsRoundTrip) {
  Module module;
  module.functions.push_back({.name = "a \"kernel\"\n"});
  Builder b(module.kernel());
  const Value out = b.add_param(pointer_to(Scalar::F64), "out", {{"tf.restrict", int64_t{1}}});
  const Value n = b.add_param({Scalar::I64}, "n");
  const Shape shape{b.extent(n), 2};
  const Value index = b.convert(OpKind::SIToFP, b.iota(shape, 0), Scalar::F64);
  b.store(b.strided(out, {n, n}, shape),
          b.apply(OpKind::MulF, {index, b.real(Scalar::F64, 1e300)}));
  b.finish();
  verify(module);
  const Module copy = parse(print(module));
  EXPECT_EQ(print(copy), print(module));
  EXPECT_EQ(copy.kernel().name, module.kernel().name);
  EXPECT_EQ(first(copy, OpKind::Constant).attrs.real("value"), 1e300);
}

TEST(Parse, NamesTheLineAndTheFault) {
  EXPECT_THAT(error_of(kernel_with("%0 = arith.addi %n, %m : i32")),
              HasSubstr("line 3: %m is not defined"));
  EXPECT_THAT(error_of(kernel_with("%0 = arith.addf %n, %n : i32")),
              HasSubstr("line 3: arith.addf : (i32, i32) -> (i32): wrong element type"));
  EXPECT_THAT(error_of(kernel_with("cf.br ^a\n^a:\ncf.cond_br %c, ^a, ^b\n^b:")),
              HasSubstr("cycle"));
  EXPECT_THAT(error_of(kernel_with("cf.cond_br %c, ^a, ^b\n^a:\n%x = arith.addi %n, %n : i32\n"
                                   "cf.br ^b\n^b:\n%y = arith.addi %x, %x : i32")),
              HasSubstr("where it is not defined"));
  EXPECT_THAT(error_of(""), HasSubstr("expected `module`"));
}

TEST(Parse, RefusesAnUnknownOpThatCouldNotBeWrittenBack) {
  const std::string pair = "%0:2 = \"tt.pair\"() : () -> (f32, f32)\n";
  for (const char* op : {"tt.unknown {a = \"b\", c = %0}", "tt.unknown %0#1_"}) {
    EXPECT_THAT(error_of(kernel_with(pair + op)), HasSubstr("cannot be carried through")) << op;
  }
}

TEST(Parse, RefusesWhatIsPastItsLimits) {
  std::string nested;
  for (int i = 0; i < 100000; ++i) nested += "scf.if %c {\n";
  EXPECT_THAT(error_of(kernel_with(nested)), HasSubstr("nested too deeply"));
  EXPECT_THAT(error_of(kernel_with("%0 = ub.poison : tensor<65536x65536xf32>")),
              HasSubstr("more than 1073741824 elements"));
  EXPECT_THAT(error_of(kernel_with("%0:99999999999 = ub.poison : f32")), HasSubstr("too many"));
  std::string doubling = "#a0 = [1, 1]\n";
  for (int i = 0; i < 60; ++i) doubling += cat("#a", i + 1, " = [#a", i, ", #a", i, "]\n");
  EXPECT_THAT(error_of(doubling + kernel_with("")), HasSubstr("expand too far"));
}

TEST(Parse, DamagedTextIsAUserErrorOrAValidModule) {
  std::mt19937 random(7);
  int accepted = 0;
  for (int round = 0; round < 4000; ++round) {
    std::string text(kSample);
    const size_t at = random() % text.size();
    const size_t length = random() % 12;
    text.replace(at, length,
                 round % 2 == 0 ? "" : kSample.substr(random() % kSample.size(), length));
    if (round % 16 == 0) text.resize(at);
    try {
      print(parse(text));
      ++accepted;
    } catch (const UserError& error) {
      ASSERT_THAT(error.what(), HasSubstr("cannot read TTIR, line ")) << text;
    }
  }
  EXPECT_GT(accepted, 100);
  EXPECT_LT(accepted, 2000);
}

TEST(Builder, RefusesOpsOfTheWrongTypes) {
  Function function;
  Builder b(function);
  const Value one = b.integer(Scalar::I32, 1);
  EXPECT_THROW(b.apply(OpKind::AddI, {one, b.integer(Scalar::I64, 1)}), InternalError);
  EXPECT_THROW(b.apply(OpKind::AddI, {b.make_range(4), b.make_range(8)}), InternalError);
  EXPECT_THROW(b.convert(OpKind::TruncI, one, Scalar::I64), InternalError);
  EXPECT_THROW(b.load(one), InternalError);
}

}  // namespace
}  // namespace tilefuse::tile
