#include "runtime/serialize.h"

#include <gmock/gmock.h>

#include <limits>
#include <random>

#include "runtime/fixture.h"
#include "runtime/validate.h"
#include "support/msgpack.h"

namespace tilefuse::runtime::testing {
namespace {

using ::testing::HasSubstr;

class SerializeTest : public ProgramTest {
 protected:
  /// One of everything.
  void SetUp() override {
    const Slot n = symbol();
    const BufferId x = input({n, n}, 5);
    const BufferId product = buffer(Storage::Tensor, {n, n}, 0, 6);
    const BufferId result = buffer(Storage::Result, {n}, 2, 3);
    program.object_count = 1;
    program.tilings.push_back({{.tape = {{.kind = sym::Instruction::Kind::Symbol}, {.constant = 1}},
                                .inputs = {0},
                                .families = {{.axes = {{1, 0}}}}},
                               {n},
                               symbol()});
    program.kernels = {
        {{{0, ParamType::Pointer}, {1, ParamType::BF16}},
         CpuCode{std::string("\0\xff", 2), {{ErrorKind::Index, "out of range"}}}},
        {{{0, ParamType::TensorMap, true}},
         CudaCode{.cubin = "cubin", .entry = "f", .tensor_maps = {{1, 2, 3, true, {64}}}}}};

    step(Matmul{whole(x), whole(x), whole(x), whole(product), 0.1, -2}).ops = {"aten.addmm"};
    step(Launch{.arguments = {{product, constant(0), Specialize::Alignment},
                              {{}, constant(std::numeric_limits<int64_t>::min())}},
                .configs = {{"BLOCK=8", {n, n, n}, {{{1, 0}, 0}}, n}},
                .tuning = {{n}, {product}, {whole(product)}, "identity"},
                .work = n})
        .enabled = n;
    step(LibraryCall{"aten::op",
                     "out",
                     {{whole(x)}, {{}, true}, {ScalarRef{n}}, {std::vector{ScalarRef{n}}}},
                     {BufferRef{result}, {}},
                     {1}});
    step(Fallback{70000, {whole(result)}, {ObjectRef{0}}});
    step(ReadScalar{whole(x), symbol()});
    step(Check{apply(sym::Fn::IsZero, n), std::string(40, 'm')});
    program.outputs = {BufferRef{product}, ScalarRef{n, ScalarRef::Type::Bool}, ObjectRef{0}, {}};
  }

  static std::string refusal(const std::string& bytes) {
    return error_of([&] { deserialize_program(bytes); });
  }
  std::string refusal_after(const std::function<void(Program&)>& change) {
    Program changed = program;
    change(changed);
    return refusal(serialize(changed));
  }
  static Launch& launch_of(Program& of) { return std::get<Launch>(of.steps[1].action); }
};

TEST_F(SerializeTest, RoundTrips) {
  const std::string bytes = serialize(program);
  Program read = deserialize_program(bytes);
  EXPECT_EQ(cat(read), cat(program));
  EXPECT_EQ(serialize(read), bytes);
  EXPECT_EQ(std::get<CpuCode>(read.kernels[0].code).object, std::string("\0\xff", 2));
  EXPECT_EQ(launch_of(read).tuning.identity, "identity");

  const Kernel kernel = deserialize_kernel(serialize(program.kernels[1]));
  EXPECT_EQ(std::get<CudaCode>(kernel.code).tensor_maps.at(0).block, std::vector{64});
}

TEST_F(SerializeTest, LeavesOutWhatOnlyReportsShow) {
  EXPECT_TRUE(deserialize_program(serialize(program, /*with_reports=*/false)).steps[0].ops.empty());
}

TEST_F(SerializeTest, AbsentFieldsKeepTheirDefaults) {
  msgpack::Writer out;
  for (const char* key : {"code", "cuda"}) {
    out.map(1);
    out.text(key);
  }
  out.map(0);
  EXPECT_EQ(std::get<CudaCode>(deserialize_kernel(out.take()).code).num_warps, 4);
}

TEST_F(SerializeTest, BlamesAnUnknownNameOnANewerRelease) {
  for (const std::string name : {"first_step", "read_scalar", "alignment", "iszero"}) {
    std::string bytes = serialize(program);
    bytes[bytes.find(name)] = '?';
    EXPECT_THAT(refusal(bytes), HasSubstr("newer release"));
    EXPECT_THAT(refusal(bytes), HasSubstr(name.substr(1)));
  }
}

TEST_F(SerializeTest, RefusesWhatIsOutOfRange) {
  const std::vector<std::pair<std::function<void(Program&)>, const char*>> cases{
      {[](Program& p) { p.tape.back().a = -1; }, "no earlier slot -1"},
      {[](Program& p) { p.buffers[0].bytes = 999; }, "no slot 999"},
      {[](Program& p) { p.buffers[0].strides.clear(); }, "sizes and strides"},
      {[](Program& p) { p.buffers[0].last_step = 1; }, "outside its lifetime"},
      {[](Program& p) { p.buffers[1].first_step = -1; }, "no step -1"},
      {[](Program& p) { p.outputs[0] = BufferRef{3}; }, "no buffer 3"},
      {[](Program& p) { p.object_count = 0; }, "no object 0"},
      {[](Program& p) { p.object_count = kMostObjects + 1; }, "too many objects"},
      {[](Program& p) { p.tilings[0].tiling.size = 2; }, "no slot 2"},
      {[](Program& p) { p.tilings[0].tiling.families[0].loops.resize(kMostAxes + 1); }, "too deep"},
      {[](Program& p) { p.kernels[0].params[0].argument = -1; }, "no launch argument -1"},
      {[](Program& p) { launch_of(p).configs[0].variants[0].kernel = 2; }, "no kernel 2"},
      {[](Program& p) { launch_of(p).configs[0].variants[0].kernel = 1; }, "another device"},
      {[](Program& p) { launch_of(p).configs.clear(); }, "no config"},
  };
  for (const auto& [change, message] : cases)
    EXPECT_THAT(refusal_after(change), HasSubstr(message));
}

TEST_F(SerializeTest, RefusesAHugeListBeforeAllocating) {
  constexpr size_t kSteps = 1 << 23;
  msgpack::Writer out;
  out.map(1);
  out.text("steps");
  out.list(kSteps);
  EXPECT_THAT(refusal(out.take() + std::string(kSteps, '\x80')), HasSubstr("MiB of memory"));
}

TEST_F(SerializeTest, DamageGivesAUserErrorOrAValidProgram) {
  const std::string bytes = serialize(program);
  for (size_t length = 0; length < bytes.size(); length += 7) {
    EXPECT_THAT(refusal(bytes.substr(0, length)), HasSubstr("ends too soon"));
  }
  EXPECT_THAT(refusal(bytes + '\0'), HasSubstr("past its end"));
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string damaged = bytes;
    damaged[random() % bytes.size()] = static_cast<char>(random());
    EXPECT_NO_THROW(error_of([&] { cat(deserialize_program(damaged)); })) << "trial " << trial;
  }
}

}  // namespace
}  // namespace tilefuse::runtime::testing
