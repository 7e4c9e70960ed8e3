#include "symbolic/tiling.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "symbolic/tape_builder.h"

namespace tilefuse::sym {
namespace {

struct Box {
  int64_t start = 0;
  std::vector<std::pair<int64_t, int64_t>> axes;  // Each a stride and a count.
};

void count_members(const Box& box, size_t axis, int64_t at, std::map<int64_t, int>& members) {
  if (axis == box.axes.size()) {
    ++members[at];
    return;
  }
  const auto [stride, count] = box.axes[axis];
  for (int64_t i = 0; i < count; ++i) count_members(box, axis + 1, at + i * stride, members);
}

TEST(Tiling, AgreesWithCountingEveryMember) {
  std::mt19937 random(4);
  const auto draw = [&](int low, int high) { return low + int64_t(random() % (high - low + 1)); };
  int exact = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    // A matrix that is cut in four, perhaps mirrored, and then perhaps spoiled.
    const int64_t rows = draw(1, 4), columns = draw(1, 4);
    const int64_t top = draw(0, rows), left = draw(0, columns);
    std::vector<Box> boxes{
        {0, {{columns, top}, {1, left}}},
        {columns - 1, {{-1, columns - left}, {columns, top}}},
        {top * columns, {{columns, rows - top}, {1, left}}},
        {top * columns + left, {{1, columns - left}, {columns, rows - top}}},
    };
    for (int64_t changes = draw(0, 2); changes > 0; --changes) {
      Box& box = boxes[draw(0, 3)];
      auto& [stride, count] = box.axes[draw(0, 1)];
      *std::array{&box.start, &stride, &count}[draw(0, 2)] += draw(-1, 1);
    }

    Tiling tiling;
    TapeBuilder tape;
    std::map<int64_t, int> members;
    for (const Box& box : boxes) {
      count_members(box, 0, box.start, members);
      Tiling::Boxes& family = tiling.families.emplace_back();
      family.start = tape.slot(box.start);
      for (const auto& [stride, count] : box.axes) {
        family.axes.push_back({tape.slot(stride), tape.slot(count)});
      }
    }
    tiling.size = tape.slot(rows * columns);
    tiling.tape = tape.tape();

    std::map<int64_t, int> wanted;
    count_members({0, {{1, rows * columns}}}, 0, 0, wanted);
    ASSERT_EQ(is_exact(tiling, {}), members == wanted) << "trial " << trial;
    exact += members == wanted;
  }
  EXPECT_GT(exact, 1000);
  EXPECT_LT(exact, 3500);
}

TEST(Tiling, RunsItsLoopsForTheGivenSizes) {
  const Expr length = Expr::symbol(0, {}, 0), blocks = Expr::symbol(1, {}, 0);
  const Expr block = Expr::symbol(2, {}, 0);
  TapeBuilder tape;
  Tiling tiling{.inputs = tape.slots({length, blocks}), .size = tape.slot(length)};
  tiling.families.push_back({{{tape.slot(block), tape.slot(blocks)}},
                             tape.slot(8 * block),
                             {{tape.slot(1), tape.slot(min(8, length - 8 * block))}}});
  tiling.tape = tape.tape();
  EXPECT_TRUE(is_exact(tiling, std::array<int64_t, 2>{20, 3}));
  EXPECT_TRUE(is_exact(tiling, std::array<int64_t, 2>{20, 9}));
  EXPECT_FALSE(is_exact(tiling, std::array<int64_t, 2>{20, 2}));
}

}  // namespace
}  // namespace tilefuse::sym
