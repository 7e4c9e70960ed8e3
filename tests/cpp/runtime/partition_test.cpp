#include "runtime/replay/partition.h"

#include "runtime/fixture.h"

namespace tilefuse::runtime::testing {
namespace {

using Ranges = std::vector<std::pair<int, int>>;

/// A chain of ten steps on a GPU. Step i makes link i + 1 from link i and weight i.
class PartitionTest : public ProgramTest {
 protected:
  static constexpr int kSteps = 10;

  void SetUp() override {
    const std::vector<Slot> sizes{constant(4), constant(4)};
    links.push_back(input(sizes, 0));
    for (int i = 0; i < kSteps; ++i) {
      weights.push_back(input(sizes, i));
      links.push_back(
          buffer(i + 1 < kSteps ? Storage::Workspace : Storage::Tensor, sizes, i, i + 1));
      step(Matmul{.a = whole(links[i]), .b = whole(weights[i]), .out = whole(links[i + 1])});
    }
    program.outputs = {BufferRef{links.back()}};
    for (Buffer& made : program.buffers) made.device = {Device::Kind::Cuda, 0};
  }

  void make_library_call(int index, double dropout = 0) {
    program.buffers[links[index + 1]].storage = Storage::Result;
    const ScalarRef rate{constant(sym::real_bits(dropout)), ScalarRef::Type::Real};
    program.steps[index].action = LibraryCall{.op = "aten::_scaled_dot_product_flash_attention",
                                              .arguments = {{whole(links[index])}, {rate}},
                                              .results = {BufferRef{links[index + 1]}}};
  }

  Ranges partition(const std::vector<BufferId>& moving = {}) {
    const ProgramFacts facts(program);
    Sizes values(program.tape.size());
    sym::evaluate(program.tape, values);
    std::vector<uint8_t> moved(program.buffers.size());
    for (const BufferId id : moving) moved[id] = 1;
    const auto plan = WorkspacePlanner(program, facts).plan(values);
    segments = Partitioner(program, facts).partition(values, *plan, moved);
    Ranges ranges;
    for (const Segment& segment : segments) ranges.emplace_back(segment.begin, segment.end);
    return ranges;
  }

  std::vector<BufferId> links;
  std::vector<BufferId> weights;
  std::vector<Segment> segments;
};

TEST_F(PartitionTest, AllThatIsNotInTheArenaIsCompared) {
  EXPECT_EQ(partition(), (Ranges{{0, 10}}));
  std::vector<BufferId> expected = weights;
  expected.insert(expected.begin(), links.front());
  expected.push_back(links.back());
  EXPECT_EQ(segments[0].external, expected);
}

TEST_F(PartitionTest, StepsOnBuffersThatMoveStayOut) {
  EXPECT_EQ(partition({links.front(), links.back()}), (Ranges{{1, 9}}));
  EXPECT_EQ(partition({weights[4]}), (Ranges{{0, 4}, {5, 10}}));
  EXPECT_EQ(partition({weights[2]}), (Ranges{{3, 10}}));
  EXPECT_EQ(partition({links[5]}), (Ranges{{0, 10}}));
}

TEST_F(PartitionTest, ALibraryCallsResultNeverLeavesItsSegment) {
  make_library_call(4);
  EXPECT_EQ(partition({links[5]}), (Ranges{{0, 10}}));
  EXPECT_EQ(partition({weights[5]}), (Ranges{{0, 4}, {6, 10}}));
  make_library_call(9);
  EXPECT_EQ(partition(), (Ranges{{0, 9}}));
}

TEST_F(PartitionTest, DropoutIsNeverRecorded) {
  make_library_call(4, 0.1);
  EXPECT_EQ(partition(), (Ranges{{0, 4}, {5, 10}}));
  EXPECT_EQ(partition({links[5]}), (Ranges{{0, 4}, {6, 10}}));
}

TEST_F(PartitionTest, DrawingASeedIsNeverRecorded) {
  make_library_call(4);
  std::get<LibraryCall>(program.steps[4].action).op = "aten::randint_like";
  EXPECT_EQ(partition(), (Ranges{{0, 4}, {5, 10}}));
}

TEST_F(PartitionTest, AFallbackSplitsUnlessItIsDisabled) {
  program.steps[3].action = Fallback{};
  EXPECT_EQ(partition(), (Ranges{{0, 3}, {4, 10}}));
  program.steps[3].enabled = constant(0);
  EXPECT_EQ(partition(), (Ranges{{0, 10}}));
}

TEST_F(PartitionTest, NothingIsRecordedOnceDataDecidesASize) {
  program.steps[5].action = ReadScalar{whole(links[5]), symbol()};
  EXPECT_EQ(partition(), (Ranges{{0, 5}}));
}

TEST_F(PartitionTest, AStepOnAnotherDeviceStaysOut) {
  program.buffers[weights[6]].device = {};
  EXPECT_EQ(partition(), (Ranges{{0, 6}, {7, 10}}));
}

TEST_F(PartitionTest, ASegmentAllocatesLittleAhead) {
  for (int i = 1; i <= kSteps; ++i) {
    program.buffers[links[i]].storage = Storage::Tensor;
    program.buffers[links[i]].bytes = constant(Partitioner::kMostNewBytes / 5);
  }
  EXPECT_EQ(partition(), (Ranges{{0, 5}, {5, 10}}));
}

}  // namespace
}  // namespace tilefuse::runtime::testing
