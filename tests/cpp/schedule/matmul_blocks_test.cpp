#include "schedule/matmul_blocks.h"

#include <gtest/gtest.h>

#include "symbolic/tape_builder.h"

namespace tilefuse::schedule {
namespace {

using sym::Expr;

/// How many programs multiply `given` pairs of small matrices, if `likely` were expected.
int64_t programs(int64_t likely, int64_t given, int threads) {
  const Expr batch = Expr::symbol(0, {1, 1024}, likely);
  const auto lines = [&](int64_t count) {
    return fusion::Factor{{0, graph::contiguous(DType::F32, {batch, count, 256})}};
  };
  const Blocking blocking =
      choose_blocking({.rows = lines(96), .columns = lines(256)}, {32, 16, threads});

  sym::TapeBuilder builder;
  const sym::Slot input = builder.slot(batch);
  const sym::Slot result = builder.slot(batch * blocking.left.blocks() * blocking.right.blocks());
  std::vector<int64_t> values(builder.tape().size());
  values[input] = given;
  sym::evaluate(builder.tape(), values);
  return values[result];
}

TEST(MatmulBlocks, ASmallerBatchThanExpectedStillHasWorkForEachThread) {
  for (const int threads : {2, 4, 8}) {
    for (int64_t given = 1; given < threads; ++given) {
      EXPECT_GE(programs(8, given, threads), threads) << given << " on " << threads;
    }
  }
}

TEST(MatmulBlocks, ABatchThatFillsTheThreadsIsNotCutFurther) {
  EXPECT_EQ(programs(8, 8, 4), 8);
  EXPECT_EQ(programs(8, 4, 4), 4);
}

}  // namespace
}  // namespace tilefuse::schedule
