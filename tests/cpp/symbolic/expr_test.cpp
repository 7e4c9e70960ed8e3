#include "symbolic/expr.h"

#include <gtest/gtest.h>

#include <random>

#include "symbolic/analysis.h"
#include "symbolic/tape_builder.h"

namespace tilefuse::sym {
namespace {

const Expr kM = Expr::symbol(0, {2, Range{}.hi}, 6);
const Expr kN = Expr::symbol(1, {2, Range{}.hi}, 10);

TEST(Expr, PolynomialsAreCanonical) {
  EXPECT_EQ((kM + 1) * (kM - 1), kM * kM - 1);
  EXPECT_EQ(kM * kN - kN * kM, 0);
  EXPECT_EQ(divide_exactly(kM * kM * kN - kN, kM + 1), kM * kN - kN);
  EXPECT_FALSE(divide_exactly(kM * kN + 1, kM));
}

TEST(Expr, UnflattenUndoesFlatten) {
  for (const Exprs& extents : {Exprs{4, 6, 8}, Exprs{kM, 12, kN}, Exprs{kM, kN - 1, kM + 3}}) {
    const Exprs index = indices(extents);
    EXPECT_EQ(unflatten(flatten(index, extents), extents), index);
    const Expr position = Expr::index(7, product(extents));
    EXPECT_EQ(flatten(unflatten(position, extents), extents), position);
  }
}

TEST(Expr, LowDigitsDropOutOfComparisons) {
  const Exprs i = indices({2, 32});
  EXPECT_EQ(less(i[0] * 32 + i[1], 32), less(i[0], 1));
}

TEST(Expr, AnEstimateTellsWhetherAProductHasWrapped) {
  const auto square_fits = [](int64_t value) {
    const Expr n = Expr::symbol(0, {}, value);
    const Expr wide = apply(Fn::ToReal, n);
    return has_not_wrapped(n * n, apply(Fn::RealMul, wide, wide)).hint();
  };
  constexpr int64_t kLargestRoot = 3'037'000'499;
  EXPECT_EQ(square_fits(0), 1);
  EXPECT_EQ(square_fits(-kLargestRoot), 1);
  EXPECT_EQ(square_fits(kLargestRoot + 1), 0);
  EXPECT_EQ(square_fits(int64_t{1} << 32), 0);  // It wraps to 0.
}

TEST(Expr, ExtremeConstantsDoNotWrap) {
  EXPECT_EQ(min(kM, Range{}.hi), min(Range{}.hi, kM));
  EXPECT_EQ(min(kM, Range{}.hi).hint(), kM.hint());
  EXPECT_EQ(less_equal(-kM, Range{}.hi).hint(), 1);
  EXPECT_EQ(less_equal(Range{}.hi, -kM).hint(), 0);
}

// Builds random expressions beside their values at one point.
class RandomExprs {
 public:
  struct Sample {
    Expr expr;
    int64_t value;
  };

  explicit RandomExprs(unsigned seed) : random_(seed) {
    for (int id = 0; id < 2; ++id) {
      const int64_t least = pick(1, 2);
      symbols_.push_back(pick(least, 7));
      sizes_.push_back({Expr::symbol(id, {least, Range{}.hi}, pick(2, 9)), symbols_.back()});
    }
    for (int id = 0; id < 3; ++id) {
      const Sample extent = size();
      indices_.push_back(pick(0, extent.value - 1));
      leaves_.push_back({Expr::index(id, extent.expr), indices_.back().offset()});
      extents_.push_back(extent);
    }
  }

  Sample sample(int depth) {
    if (depth == 0) return pick(0, 3) == 0 ? size() : leaves_[pick(0, 2)];
    const Sample a = sample(depth - 1);
    switch (pick(0, 9)) {
      case 0:
      case 1: return combine(Fn::FloorDiv, a, size());
      case 2:
      case 3: return combine(Fn::Mod, a, size());
      case 4: return combine(pick(0, 1) == 0 ? Fn::Min : Fn::Max, a, sample(depth - 1));
      case 5: return combine(Fn::Add, combine(Fn::Mul, a, number(-3, 3)), number(-9, 9));
      case 6: {
        const Sample gap = combine(Fn::Add, a, combine(Fn::Mul, size(), number(-1, -1)));
        return combine(pick(0, 1) == 0 ? Fn::NonNegative : Fn::IsZero, gap, number(0, 0));
      }
      case 7: return combine(Fn::Add, a, sample(depth - 1));
      default: {
        const int64_t axis = pick(0, 2);
        return combine(Fn::Add, combine(Fn::Mul, a, extents_[axis]), leaves_[axis]);
      }
    }
  }

  int64_t value_of(const Expr& expr) const {
    int64_t sum = expr.offset();
    for (const Term& term : expr.terms()) {
      int64_t value = term.coefficient;
      for (const AtomPtr& atom : term.factors) {
        value *= atom->kind == Atom::Kind::Symbol ? symbols_[atom->id]
                 : atom->kind == Atom::Kind::Index
                     ? indices_[atom->id].offset()
                     : evaluate(atom->fn, value_of(atom->a), value_of(atom->b));
      }
      sum += value;
    }
    return sum;
  }

  int64_t value_on_tape(const Expr& expr) const {
    TapeBuilder builder;
    const Slot first = builder.slot(sizes_[0].expr);
    const Slot second = builder.slot(sizes_[1].expr);
    const Slot result = builder.slot(substitute(expr, indices_));
    std::vector<int64_t> values(builder.tape().size());
    values[first] = symbols_[0];
    values[second] = symbols_[1];
    evaluate(builder.tape(), values);
    return values[result];
  }

 private:
  int64_t pick(int64_t lo, int64_t hi) { return std::uniform_int_distribution(lo, hi)(random_); }

  Sample number(int64_t lo, int64_t hi) {
    const int64_t value = pick(lo, hi);
    return {value, value};
  }

  Sample size() {
    switch (pick(0, 5)) {
      case 0: return sizes_[pick(0, 1)];
      case 1: return combine(Fn::Add, sizes_[pick(0, 1)], number(0, 2));
      case 2: return combine(Fn::Mul, size(), size());
      default: return number(1, 8);
    }
  }

  static Sample combine(Fn fn, const Sample& a, const Sample& b) {
    return {apply(fn, a.expr, b.expr), evaluate(fn, a.value, b.value)};
  }

  std::mt19937 random_;
  std::vector<int64_t> symbols_;
  Exprs indices_;
  std::vector<Sample> sizes_, extents_, leaves_;
};

TEST(Expr, SimplificationKeepsValuesAndProofsHold) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    RandomExprs random(seed);
    const auto [expr, value] = random.sample(1 + static_cast<int>(seed % 4));
    const auto [other, other_value] = random.sample(1);
    ASSERT_EQ(random.value_of(expr), value) << "seed " << seed << ": " << expr;
    ASSERT_EQ(random.value_of(recombine(expr)), value) << "seed " << seed << ": " << expr;
    ASSERT_EQ(random.value_on_tape(expr), value) << "seed " << seed << ": " << expr;
    ASSERT_TRUE(expr.range().lo <= value && value <= expr.range().hi) << "seed " << seed;
    ASSERT_TRUE(!prove_less_equal(expr, other) || value <= other_value) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tilefuse::sym
