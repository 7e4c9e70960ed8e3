#include "tile/effects.h"

#include <gtest/gtest.h>

#include "support/text.h"
#include "tile/text.h"

namespace tilefuse::tile {
namespace {

/// "r", "w", both or neither for each of %p, %q and %n, and then the flags.
std::string effects_in(std::string_view body, std::string_view others = "") {
  const Effects effects = effects_of(
      parse(cat("module {\ntt.func public @k(%p: !tt.ptr<i64>, %q: !tt.ptr<i64>, %n: i64) {\n",
                "%c1 = arith.constant 1 : i64\n", body, "\ntt.return\n}\n", others, "}")));
  std::string text;
  for (const auto& [read, written] : effects.params) {
    text += cat(read ? "r" : "", written ? "w" : "", ",");
  }
  return cat(text, effects.follows_pointers ? "follows" : "", effects.is_observable ? "seen" : "");
}

TEST(Effects, ALoadedOffsetIsNoLoadedPointer) {
  EXPECT_EQ(effects_in(R"(
    %i = tt.load %p : !tt.ptr<i64>
    %to = tt.addptr %q, %i : !tt.ptr<i64>, i64
    tt.store %to, %n : !tt.ptr<i64>)"),
            "r,w,,");
}

TEST(Effects, FollowsPointersThatALoopSwaps) {
  EXPECT_EQ(effects_in(R"(
    %r:2 = scf.for %i = %c1 to %n step %c1 iter_args(%a = %p, %b = %q)
        -> (!tt.ptr<i64>, !tt.ptr<i64>) : i64 {
      tt.store %a, %i : !tt.ptr<i64>
      scf.yield %b, %a : !tt.ptr<i64>, !tt.ptr<i64>
    })"),
            "w,w,,");
}

TEST(Effects, SeesPointersThatAreMadeOfNumbers) {
  const std::string store = R"(
    %to = tt.int_to_ptr %i : i64 -> !tt.ptr<i64>
    tt.store %to, %c1 : !tt.ptr<i64>)";
  EXPECT_EQ(effects_in("%i = tt.load %p : !tt.ptr<i64>" + store), "r,,,follows");
  EXPECT_EQ(effects_in("%i = tt.ptr_to_int %q : !tt.ptr<i64> -> i64" + store), ",w,,");
  EXPECT_EQ(effects_in("%i = arith.addi %n, %c1 : i64" + store), ",,w,");
}

TEST(Effects, LooksIntoCalls) {
  EXPECT_EQ(effects_in("tt.call @f(%q) : (!tt.ptr<i64>) -> ()", R"(
    tt.func private @f(%a: !tt.ptr<i64>) {
      %v = tt.load %a : !tt.ptr<i64>
      %b = arith.cmpi eq, %v, %v : i64
      tt.assert %b, "never" : i1
      tt.return
    })"),
            ",r,,seen");
}

}  // namespace
}  // namespace tilefuse::tile
