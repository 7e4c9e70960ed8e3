#include "splice/rounding.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tile/builder.h"
#include "tile/text.h"

namespace tilefuse::splice {
namespace {

using testing::HasSubstr;
using testing::Not;
using tile::OpKind;

/// The GPU's text for a user's rsqrt(x * x), followed by a spliced add and then `last`.
std::string spelled_out(OpKind last, bool& flush_denormals) {
  tile::Module module{{{.name = "k"}}};
  tile::Builder user(module.kernel());
  const tile::Value base = user.add_param(tile::pointer_to(tile::Scalar::F32));
  const tile::Value at = user.add_ptr(base, user.make_range(128));
  const tile::Value x = user.load(at);
  const tile::Value root = user.apply(OpKind::Rsqrt, {user.apply(OpKind::MulF, {x, x})});

  std::vector<tile::Op> ops;
  tile::Builder spliced(module.kernel(), ops);
  spliced.store(at, spliced.apply(last, {spliced.apply(OpKind::AddF, {root, x})}));
  keep_rounding(ops);
  for (tile::Op& op : ops) user.insert(std::move(op));
  user.finish();

  spell_out_rounding(module.kernel(), flush_denormals);
  return tile::print(tile::parse(tile::print(module)));
}

TEST(Rounding, OnlySplicedArithmeticNamesItsRoundingMode) {
  bool flush_denormals = true;
  const std::string text = spelled_out(OpKind::AbsF, flush_denormals);
  EXPECT_THAT(text, HasSubstr("add.rn.f32"));
  EXPECT_THAT(text, HasSubstr("arith.mulf"));
  EXPECT_THAT(text, Not(HasSubstr("arith.select")));
  EXPECT_TRUE(flush_denormals);
}

TEST(Rounding, TheUsersCallsFlushByHandBesideASplicedOne) {
  bool flush_denormals = true;
  const std::string text = spelled_out(OpKind::Floor, flush_denormals);
  EXPECT_FALSE(flush_denormals);
  EXPECT_LT(text.find("arith.select"), text.find("math.rsqrt"));
  EXPECT_LT(text.rfind("arith.select"), text.find("add.rn.f32"));
}

}  // namespace
}  // namespace tilefuse::splice
