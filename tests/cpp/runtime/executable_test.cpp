#include <thread>

#include "runtime/fixture.h"

namespace tilefuse::runtime::testing {
namespace {

using sym::Fn;

class ExecutableTest : public ProgramTest {
 protected:
  /// x @ x @ x for a square x of any size, through the workspace.
  void build_cube() {
    const Slot n = symbol();
    const BufferId x = input({n, n}, 1);
    const BufferId square = buffer(Storage::Workspace, {n, n}, 0, 1);
    const BufferId cube = buffer(Storage::Tensor, {n, n}, 1, 2);
    step(Matmul{.a = whole(x), .b = whole(x), .out = whole(square)});
    step(Matmul{.a = whole(square), .b = whole(x), .out = whole(cube)});
    program.outputs = {BufferRef{cube}};
  }
};

TEST_F(ExecutableTest, OneProgramServesEverySize) {
  build_cube();
  const auto cube = load();
  EXPECT_EQ(host.read(run(*cube, values(host.floats({2, 2}, {1, 2, 3, 4})))[0]),
            (Floats{37, 54, 81, 118}));
  EXPECT_EQ(host.read(run(*cube, values(host.floats({1, 1}, {3})))[0]), Floats{27});
  EXPECT_EQ(host.read(run(*cube, values(host.floats({0, 0}, {})))[0]), Floats{});
}

TEST_F(ExecutableTest, ASteadyCallAllocatesOnlyItsOutput) {
  build_cube();
  const auto cube = load();
  const Tensor x = host.floats({2, 2}, {1, 2, 3, 4});
  run(*cube, values(x.borrow()));
  const int before = host.allocations;
  run(*cube, values(x.borrow()));
  EXPECT_EQ(host.allocations - before, 1);
}

TEST_F(ExecutableTest, NamesWhatIsWrongWithAnInput) {
  build_cube();
  const auto cube = load();
  const auto error_for = [&](Value value) {
    return error_of([&] { run(*cube, values(std::move(value))); });
  };
  EXPECT_EQ(error_for(host.floats({2, 3}, {})),
            "input 0 has sizes [2, 3], but the graph expects [2, 2]");
  EXPECT_EQ(error_for(host.floats({2, 2}, {}, {1, 2})),
            "input 0 has strides [1, 2], but the graph expects [2, 1]");
  EXPECT_EQ(error_for(host.floats({4}, {})),
            "input 0 has sizes [4], but the graph was compiled for rank 2");
  EXPECT_EQ(error_for(host.allocate_bytes(Device{}, 4)),
            "input 0 has dtype uint8, but the graph was compiled for float32");
  EXPECT_EQ(error_for(int64_t{3}), "input 0 must be a tensor");
  EXPECT_EQ(error_of([&] { run(*cube, {}); }), "the graph takes 1 inputs, but got 0");

  program.buffers[0].device = {Device::Kind::Cuda, 1};
  EXPECT_EQ(error_of([&] { run(*load(), values(host.floats({1, 1}, {1}))); }),
            "input 0 is on cpu, but the graph was compiled for cuda:1");
}

TEST_F(ExecutableTest, StridesThatAddressNothingDoNotCount) {
  build_cube();
  const auto cube = load();
  EXPECT_EQ(host.read(run(*cube, values(host.floats({1, 1}, {2}, {7, 9})))[0]), Floats{8});
  EXPECT_EQ(host.read(run(*cube, values(host.floats({0, 0}, {}, {5, 3})))[0]), Floats{});
}

TEST_F(ExecutableTest, ASymbolPrefersASizeToAStrideThatAddressesNothing) {
  const Slot n = symbol();
  program.buffers[input({constant(1)}, 0)].strides = {n};
  input({n}, 0);
  program.outputs = {ScalarRef{n}};
  const auto outputs = run(*load(), values(host.floats({1}, {}, {99}), host.floats({3}, {})));
  EXPECT_EQ(std::get<int64_t>(outputs[0]), 3);
}

TEST_F(ExecutableTest, ScalarsKeepTheirTypesAndAreChecked) {
  const Slot n = scalar_input();
  const Slot real = scalar_input(ScalarRef::Type::Real);
  program.inputs.emplace_back(ScalarRef{apply(Fn::Add, n, n)});
  program.outputs = {ScalarRef{apply(Fn::RealMul, real, real), ScalarRef::Type::Real},
                     ScalarRef{apply(Fn::IsZero, n), ScalarRef::Type::Bool}, std::monostate()};
  const auto executable = load();
  const auto outputs = run(*executable, values(int64_t{4}, 1.5, int64_t{8}));
  EXPECT_EQ(std::get<double>(outputs[0]), 2.25);
  EXPECT_EQ(std::get<bool>(outputs[1]), false);
  EXPECT_TRUE(std::holds_alternative<std::monostate>(outputs[2]));
  EXPECT_EQ(error_of([&] { run(*executable, values(int64_t{4}, 1.5, int64_t{9})); }),
            "input 2 is 9, but the graph expects 8");
  EXPECT_EQ(error_of([&] { run(*executable, values(4.5, 1.5, int64_t{9})); }),
            "input 0 must be an integer");
}

TEST_F(ExecutableTest, OutputsAliasTruly) {
  const BufferId x = input({constant(4)}, 0);
  program.outputs = {BufferRef{x}, BufferRef{x},
                     TensorRef{x, DType::F32, {constant(2)}, {constant(2)}, constant(1)},
                     TensorRef{x, DType::I16, {constant(2)}, {constant(1)}, constant(3)}};
  const auto outputs = run(*load(), values(host.floats({4}, {1, 2, 3, 4})));
  const auto tensor = [&](int i) -> const Tensor& { return std::get<Tensor>(outputs[i]); };
  EXPECT_EQ(tensor(0).get(), tensor(1).get());
  EXPECT_EQ(host.read(tensor(2)), (Floats{2, 4}));
  EXPECT_EQ(host.describe(tensor(3)).data, host.describe(tensor(0)).data + 6);
}

TEST_F(ExecutableTest, ConstantsOutliveEachCall) {
  const BufferId weight = buffer(Storage::Constant, {constant(1), constant(1)}, 0, 0);
  const BufferId out = buffer(Storage::Tensor, {constant(1), constant(1)}, 0, 1);
  program.constants = {BufferRef{weight}};
  step(Matmul{whole(weight), whole(weight), whole(weight), whole(out), 2, 10});
  program.outputs = {BufferRef{out}};
  const auto executable = load(nullptr, values(host.floats({1, 1}, {3})));
  for (int call = 0; call < 2; ++call) EXPECT_EQ(host.read(run(*executable, {})[0]), Floats{48});
}

TEST_F(ExecutableTest, AnInputDiesAfterItsLastStep) {
  const BufferId x = input({constant(100)}, 0);
  step(Fallback{0, {BufferRef{x}}, {}});
  step(Fallback{1, {}, {}});
  Sizes live;
  run(*load(), values(host.floats({100}, {})), [&](int, std::span<Value>) {
    live.push_back(host.live_bytes);
    return values();
  });
  EXPECT_EQ(live, (Sizes{400, 0}));
}

TEST_F(ExecutableTest, AResultIsGivenItsBuffersStrides) {
  const BufferId dense = buffer(Storage::Result, {constant(2), constant(3)}, 0, 1);
  const BufferId broadcast = buffer(Storage::Result, {constant(2), constant(3)}, 0, 1);
  program.buffers[broadcast].strides[0] = constant(0);
  step(Fallback{0, {}, {BufferRef{dense}, BufferRef{broadcast}}});
  program.outputs = {TensorRef{dense, DType::F32, {constant(6)}, {constant(1)}, constant(0)},
                     BufferRef{broadcast}};
  const auto outputs = run(*load(), {}, [&](int, std::span<Value>) {
    return values(host.floats({2, 3}, {1, 4, 2, 5, 3, 6}, {1, 2}),
                  host.floats({2, 3}, {7, 8, 9, 7, 8, 9}));
  });
  EXPECT_EQ(host.read(outputs[0]), (Floats{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(host.read(outputs[1]), (Floats{7, 8, 9, 7, 8, 9}));
  EXPECT_EQ(host.describe(std::get<Tensor>(outputs[1])).layout.strides[0], 0);
}

TEST_F(ExecutableTest, AResultOfTheWrongSizeIsRefusedAndNothingLeaks) {
  step(Fallback{0, {}, {BufferRef{buffer(Storage::Result, {constant(2)}, 0, 0)}}});
  EXPECT_EQ(error_of([&] {
              run(*load(), {}, [&](int, std::span<Value>) { return values(host.floats({3}, {})); });
            }),
            "result 0 of step0 has sizes [3], but the graph expects [2]");
  EXPECT_EQ(host.live_bytes, 0);
}

TEST_F(ExecutableTest, SizesMayDependOnAResult) {
  const Slot count = symbol();
  const BufferId column = buffer(Storage::Result, {count, constant(1)}, 0, 2);
  const BufferId outer = buffer(Storage::Workspace, {count, count}, 1, 2);
  const BufferId out = buffer(Storage::Tensor, {count, constant(1)}, 2, 3);
  const TensorRef row{column, DType::F32, {constant(1), count}, {count, constant(1)}, constant(0)};
  step(Fallback{0, {}, {BufferRef{column}}});
  step(Matmul{.a = whole(column), .b = row, .out = whole(outer)});
  step(Matmul{.a = whole(outer), .b = whole(column), .out = whole(out)});
  program.outputs = {BufferRef{out}};
  const auto executable = load();
  const auto result_for = [&](const Floats& found) {
    return host.read(run(*executable, {}, [&](int, std::span<Value>) {
      return values(host.floats({std::ssize(found), 1}, found));
    })[0]);
  };
  EXPECT_EQ(result_for({1, 2}), (Floats{5, 10}));
  EXPECT_EQ(result_for({1, 2, 3}), (Floats{14, 28, 42}));
}

TEST_F(ExecutableTest, AnElementCanBeReadAndChecked) {
  const BufferId x = input({constant(2)}, 0);
  const Slot read = symbol();
  const Slot count = apply(Fn::RealTrunc, read);
  step(ReadScalar{{.buffer = x, .offset = constant(1)}, read});
  step(Check{apply(Fn::NonNegative, count), "the count is negative"});
  program.outputs = {ScalarRef{count}};
  const auto executable = load();
  EXPECT_EQ(std::get<int64_t>(run(*executable, values(host.floats({2}, {0, 7.5})))[0]), 7);
  EXPECT_EQ(error_of([&] { run(*executable, values(host.floats({2}, {0, -2}))); }),
            "the count is negative");
}

TEST_F(ExecutableTest, OnlyEnabledStepsRunAndAreRecorded) {
  const Slot flag = scalar_input();
  step(Fallback{10, {}, {}}).enabled = flag;
  step(Fallback{11, {}, {}}).enabled = apply(Fn::IsZero, flag);
  Sizes ran;
  TestFallbacks fallbacks([&](int id, std::span<Value>) {
    ran.push_back(id);
    return values();
  });
  std::vector<StepRecord> record;
  auto inputs = values(int64_t{0});
  load()->run(inputs, {.fallbacks = &fallbacks, .record = &record});
  EXPECT_EQ(ran, Sizes{11});
  ASSERT_EQ(record.size(), 1);
  EXPECT_EQ(record[0].step, 1);
}

TEST_F(ExecutableTest, ObjectsArePassedAlong) {
  program.object_count = 2;
  program.inputs = {ObjectRef{0}};
  step(Fallback{0, {ObjectRef{0}}, {ObjectRef{1}}});
  program.outputs = {ObjectRef{1}};
  std::array<char, 2> things{};
  const auto outputs = run(*load(), values(Object(things.data())), [](int, std::span<Value> given) {
    return values(Object(static_cast<char*>(std::get<Object>(given[0]).get()) + 1));
  });
  EXPECT_EQ(std::get<Object>(outputs[0]).get(), &things[1]);
}

TEST_F(ExecutableTest, ALibraryCallGetsItsArgumentsAndRandomStateAsItCame) {
  const BufferId x = input({constant(2)}, 0);
  const BufferId seed = input({}, 0);
  program.buffers[seed].dtype = DType::I64;
  program.buffers[seed].device = {Device::Kind::Cuda, 0};
  const BufferId out = buffer(Storage::Result, {constant(2)}, 0, 1);
  Step& call = step(
      LibraryCall{.op = "aten::some_attention",
                  .arguments = {{whole(x)}, {whole(seed)}, {std::vector{ScalarRef{constant(5)}}}},
                  .results = {BufferRef{out}}});
  call.kind = StepKind::Library;
  call.ops = {"aten.some_attention"};
  program.outputs = {BufferRef{out}};

  const Tensor state = host.allocate(Device{}, {DType::I64, {}, {}});
  host.library = [&](const LibraryCall&, std::span<LibraryArgument> arguments) {
    EXPECT_EQ(std::get<Tensor>(std::get<Value>(arguments[1])).get(), state.get());
    const auto factor = std::get<int64_t>(std::get<std::vector<Value>>(arguments[2]).at(0));
    const Floats given = host.read(std::get<Value>(arguments[0]));
    return values(host.floats({2}, {given[0] * factor, given[1] * factor}));
  };
  EXPECT_EQ(host.read(run(*load(), values(host.floats({2}, {1, 2}), state.borrow()))[0]),
            (Floats{5, 10}));
}

TEST_F(ExecutableTest, ANestedCallHasItsOwnWorkspace) {
  const Slot one = constant(1);
  const BufferId x = input({one, one}, 2);
  const BufferId square = buffer(Storage::Workspace, {one, one}, 0, 2);
  const BufferId cube = buffer(Storage::Tensor, {one, one}, 2, 3);
  step(Matmul{.a = whole(x), .b = whole(x), .out = whole(square)});
  step(Fallback{});
  step(Matmul{.a = whole(square), .b = whole(x), .out = whole(cube)});
  program.outputs = {BufferRef{cube}};
  const auto executable = load();
  const auto nothing = [](int, std::span<Value>) { return values(); };
  const auto outer = run(*executable, values(host.floats({1, 1}, {2})), [&](int, std::span<Value>) {
    EXPECT_EQ(host.read(run(*executable, values(host.floats({1, 1}, {5})), nothing)[0]),
              Floats{125});
    return values();
  });
  EXPECT_EQ(host.read(outer[0]), Floats{8});
}

TEST_F(ExecutableTest, ManyThreadsShareOne) {
  build_cube();
  const auto cube = load();
  std::vector<std::jthread> threads;
  for (int n = 1; n <= 6; ++n) {
    threads.emplace_back([&, n] {
      const Tensor ones = host.floats({n, n}, Floats(n * size_t{1} * n, 1));
      for (int call = 0; call < 200; ++call) {
        ASSERT_EQ(host.read(run(*cube, values(ones.borrow()))[0]),
                  Floats(n * size_t{1} * n, n * n));
      }
    });
  }
}

TEST_F(ExecutableTest, AUseOutsideALifetimeIsRefusedAtLoad) {
  build_cube();
  program.buffers[1].last_step = 0;
  EXPECT_THROW(load(), InternalError);
}

TEST_F(ExecutableTest, Prints) {
  const Slot n = scalar_input();
  const BufferId out = buffer(Storage::Result, {n}, 0, 1);
  Step& only = step(Fallback{7, {ScalarRef{n}}, {BufferRef{out}}});
  only.kind = StepKind::Fallback;
  only.ops = {"aten.randperm"};
  program.outputs = {BufferRef{out}};
  EXPECT_EQ(cat(program), R"(inputs [s0]
v2 = mul(1, s0)
v4 = mul(v2, 4)
b0 = result cpu float32[s0] strides [1], v4 bytes, steps 0..1
step 0 step0 (fallback): aten.randperm
  [b0] = fallback 7 [s0]
outputs [b0]
)");
}

}  // namespace
}  // namespace tilefuse::runtime::testing
