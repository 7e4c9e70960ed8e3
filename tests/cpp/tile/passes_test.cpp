#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "oracle/interpreter.h"
#include "support/error.h"
#include "tile/dead_code.h"
#include "tile/expand.h"
#include "tile/text.h"
#include "tile/verify.h"

namespace tilefuse::tile {
namespace {

using testing::ElementsAre;
using Memory = std::vector<int32_t>;

Module kernel_with(std::string_view body, std::string_view others = "") {
  return parse(cat("module {\ntt.func public @k(%p: !tt.ptr<i32>, %n: i32) {\n",
                   "%c0 = arith.constant 0 : i32\n%c1 = arith.constant 1 : i32\n", body, "\n}\n",
                   others, "}"));
}

Memory run(const Module& module, Memory memory, int32_t n) {
  verify(module);
  oracle::interpret(module, std::array{std::bit_cast<uint64_t>(memory.data()), uint64_t(n)});
  return memory;
}

int count(const Module& module, OpKind kind) {
  int total = 0;
  walk(module.kernel().body, [&](const Op& op) { total += op.kind == kind; });
  return total;
}

Module expanded(Module module) {
  expand_rare_ops(module);
  EXPECT_EQ(module.functions.size(), 1);
  for (const OpKind kind : {OpKind::Branch, OpKind::CondBranch, OpKind::Call,
                            OpKind::MapElementwise, OpKind::CeilDivSI, OpKind::AtomicPoll}) {
    EXPECT_EQ(count(module, kind), 0);
  }
  return module;
}

TEST(DeadCode, PrunesWhatALoopCarriesForNothing) {
  Module module = kernel_with(R"(
    %dead = tt.load %p : !tt.ptr<i32>
    %kept = tt.load %p {isVolatile = true} : !tt.ptr<i32>
    %r:3 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c0, %b = %c1, %c = %dead) -> (i32, i32, i32) : i32 {
      %sum = arith.addi %a, %b : i32
      %next = arith.addi %b, %c1 : i32
      %square = arith.muli %c, %c : i32
      scf.yield %sum, %next, %square : i32, i32, i32
    }
    tt.store %p, %r#0 : !tt.ptr<i32>
    tt.return)",
                              "tt.func private @unused() {\ntt.return\n}\n");
  remove_dead_code(module);
  EXPECT_EQ(count(module, OpKind::MulI), 0);
  EXPECT_EQ(count(module, OpKind::Load), 1);
  EXPECT_EQ(module.functions.size(), 1);
  EXPECT_THAT(run(module, {0}, 4), ElementsAre(10));
}

/// A function of random blocks. Each folds its number into memory and into a value that it passes
/// on, and chooses its way by one bit of `%n`.
std::string random_branches(std::mt19937& random, int blocks) {
  std::string text =
      "tt.func private @f(%p: !tt.ptr<i32>, %n: i32) -> i32 {\ncf.br ^b0(%n : i32)\n";
  std::vector<bool> reached(blocks + 1, false);
  reached[0] = true;
  for (int i = 0; i < blocks; ++i) {
    if (!reached[i]) continue;
    const auto jump = [&](std::string_view value) {
      const int target = i + 1 + static_cast<int>(random() % std::min(3, blocks - i - 1));
      reached[target] = true;
      return cat("^b", target, "(", value, i, " : i32)");
    };
    text += cat("^b", i, "(%x", i, ": i32):\n%bit", i, " = arith.constant ", 1 << i, " : i32\n%y",
                i, " = arith.addi %x", i, ", %bit", i, " : i32\n%old", i,
                " = tt.atomic_rmw add, relaxed, gpu, %p, %y", i,
                " : (!tt.ptr<i32>, i32) -> i32\n%set", i, " = arith.andi %n, %bit", i, " : i32\n%c",
                i, " = arith.cmpi eq, %set", i, ", %bit", i, " : i32\n");
    if (i + 1 == blocks || random() % 6 == 0) {
      text += cat("tt.return %y", i, " : i32\n");
    } else if (random() % 4 == 0) {
      text += cat("cf.br ", jump("%y"), "\n");
    } else {
      text += cat("cf.cond_br %c", i, ", ", jump("%y"), ", ", jump("%old"), "\n");
    }
  }
  return text + "}\n";
}

TEST(Expand, BranchesAndCallsKeepTheirMeaning) {
  constexpr int kBlocks = 7;
  std::mt19937 random(3);
  for (int round = 0; round < 100; ++round) {
    const Module module = kernel_with(R"(
      %r = tt.call @f(%p, %n) : (!tt.ptr<i32>, i32) -> i32
      %s = tt.call @f(%p, %r) : (!tt.ptr<i32>, i32) -> i32
      %q = tt.addptr %p, %c1 : !tt.ptr<i32>, i32
      tt.store %q, %s : !tt.ptr<i32>
      tt.return)",
                                      random_branches(random, kBlocks));
    const Module flat = expanded(module);
    for (int n = 0; n < 1 << (kBlocks - 1); ++n) {
      ASSERT_EQ(run(flat, {0, 0}, n), run(module, {0, 0}, n)) << print(module);
    }
  }
}

TEST(Expand, RefusesRecursion) {
  Module module = kernel_with("tt.call @f() : () -> ()\ntt.return",
                              "tt.func private @f() {\ntt.call @f() : () -> ()\ntt.return\n}\n");
  EXPECT_THAT([&] { expand_rare_ops(module); },
              testing::ThrowsMessage<UserError>(testing::HasSubstr("recursive")));
}

std::string on_four_elements(std::string_view ops) {
  return cat(R"(
    %i = tt.make_range {end = 4 : i32, start = 0 : i32} : tensor<4xi32>
    %base = tt.splat %p : !tt.ptr<i32> -> tensor<4x!tt.ptr<i32>>
    %all = tt.addptr %base, %i : tensor<4x!tt.ptr<i32>>, tensor<4xi32>
    %ns = tt.splat %n : i32 -> tensor<4xi32>
    %x = tt.load %all : tensor<4x!tt.ptr<i32>>
    )",
             ops, "\ntt.store %all, %y : tensor<4x!tt.ptr<i32>>\ntt.return");
}

TEST(Expand, EachElementOfAMapTakesItsOwnPath) {
  // A negative element gives n. Any other gives the least power of two above 0 + ... + (x - 1).
  const Module module = kernel_with(on_four_elements(R"(
    %y = "tt.map_elementwise"(%x) <{pack = 1 : i32}> ({
    ^bb0(%e: i32):
      %valid = arith.cmpi sge, %e, %c0 : i32
      cf.cond_br %valid, ^bb1, ^bb2(%n : i32)
    ^bb1:
      tt.assert %valid, "ran for an element that went the other way" : i1
      %sum = scf.for %j = %c0 to %e step %c1 iter_args(%a = %c0) -> (i32) : i32 {
        %b = arith.addi %a, %j : i32
        scf.yield %b : i32
      }
      %power = scf.while (%a = %c1) : (i32) -> i32 {
        %more = arith.cmpi sle, %a, %sum : i32
        scf.condition(%more) %a : i32
      } do {
      ^bb0(%a: i32):
        %b = arith.addi %a, %a : i32
        scf.yield %b : i32
      }
      cf.br ^bb2(%power : i32)
    ^bb2(%out: i32):
      tt.map_elementwise.return %out : i32
    }) : (tensor<4xi32>) -> tensor<4xi32>)"));
  EXPECT_THAT(run(module, {5, -1, 0, 9}, 77), ElementsAre(16, 77, 1, 64));
  EXPECT_THAT(run(expanded(module), {5, -1, 0, 9}, 77), ElementsAre(16, 77, 1, 64));
}

TEST(Expand, CeilingDivisionOfEverySign) {
  const Module module =
      expanded(kernel_with(on_four_elements("%y = arith.ceildivsi %x, %ns : tensor<4xi32>")));
  EXPECT_THAT(run(module, {7, -7, 6, 1}, 3), ElementsAre(3, -2, 2, 1));
  EXPECT_THAT(run(module, {7, -7, 0, -1}, -3), ElementsAre(-2, 3, 0, 1));
}

TEST(Expand, APollGivesUpAtItsTimeout) {
  const Module module = expanded(kernel_with(on_four_elements(R"(
    %time = arith.constant 100 : i64
    %seen = tt.atomic_poll acquire, gpu, %all, %ns timeout %time : tensor<4x!tt.ptr<i32>>, tensor<4xi32> -> tensor<4xi1>
    %y = arith.extui %seen : tensor<4xi1> to tensor<4xi32>)")));
  EXPECT_THAT(run(module, {3, 4, 3, 0}, 3), ElementsAre(1, 0, 1, 0));
}

}  // namespace
}  // namespace tilefuse::tile
