#include "plan/watched_kernel.h"

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <utility>

#include "tile/effects.h"
#include "tile/text.h"

namespace tilefuse::plan {
namespace {

class FixedSource final : public graph::KernelSource {
 public:
  explicit FixedSource(std::string text) : text_(std::move(text)) {}

  graph::KernelText text(int /*config*/, const runtime::VariantKey& /*key*/) const override {
    return {text_, {{0, runtime::ParamType::Pointer}}};
  }

 private:
  std::string text_;
};

// Only a GPU runs inline assembly, so no test of whole programs reaches this without one.
graph::Node launch_with_assembly(const std::string& operand, const std::string& type) {
  const std::string text = R"(module {
    tt.func public @kernel(%p: !tt.ptr<f32>) {
      %x = tt.load %p : !tt.ptr<f32>
      %r = math.sqrt %x : f32 loc("model.py":7:0)
      %y = tt.elementwise_inline_asm "mov.f32 $0, $1;" {constraints = "=f,f", packed_element = 1 : i32, pure = true} )" +
                           operand + " : " + type + R"( -> f32
      tt.store %p, %y : !tt.ptr<f32> loc("model.py":8:0)
      tt.return
    }
  })";
  graph::UserKernel kernel{.source = std::make_shared<FixedSource>(text)};
  kernel.arguments.resize(1);
  kernel.configs.resize(1);
  return {kernel, {graph::View{}}};
}

TEST(WatchedKernel, BlameIsTracedThroughInlineAssembly) {
  const graph::Node launch = launch_with_assembly("%r", "f32");
  ASSERT_EQ(stores_of(launch).value().file, "model.py");

  const graph::Node watched = with_watches(launch, {1}, {{0, 0}}, "model.py", false);
  const std::string text = std::get<graph::UserKernel>(watched.op).source->text(0, {0, 0}).ttir;
  EXPECT_NE(text.find("mov.f32"), std::string::npos);
  EXPECT_NE(text.find("arith.constant 7 : i32"), std::string::npos) << text;
  EXPECT_TRUE(tile::effects_of(tile::parse(text)).params.at(1).written);
}

TEST(WatchedKernel, AssemblyThatTakesAPointerMayStoreUnseen) {
  EXPECT_FALSE(stores_of(launch_with_assembly("%p", "!tt.ptr<f32>")));
}

}  // namespace
}  // namespace tilefuse::plan
