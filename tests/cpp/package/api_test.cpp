// The C API, on the stored package of tests/python/packages/exporting.py's Tiny.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "package/files.h"
#include "package/format.h"
#include "package/processor.h"
#include "tilefuse/runtime.h"

namespace tilefuse::package {
namespace {

using ::testing::HasSubstr;

constexpr DLDevice kCpu{kDLCPU, 0};
constexpr DLDataType kFloat{kDLFloat, 32, 1};

struct Inputs {
  explicit Inputs(int64_t rows) : shape{rows, 6}, x(rows * 6), ids(rows, 2) {
    for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i % 11) / 8;
    tensors = {{{x.data(), kCpu, 2, kFloat, shape.data()},
                {ids.data(), kCpu, 1, {kDLInt, 64, 1}, shape.data()},
                {total.data(), kCpu, 1, kFloat, &shape[1]}}};
  }

  std::array<int64_t, 2> shape;
  std::vector<float> x;
  std::vector<int64_t> ids;
  std::array<float, 6> total{};
  std::array<DLTensor, 3> tensors{};
};

struct Result {
  tilefuse_status status = TILEFUSE_OK;
  std::vector<float> scores = {};
  int64_t calls = 0;
};

Result run(tilefuse_instance* instance, const Inputs& inputs) {
  std::array<DLManagedTensor*, 3> outputs{};
  Result result{tilefuse_run(instance, inputs.tensors.data(), 3, outputs.data(), 3, nullptr)};
  if (result.status != TILEFUSE_OK) return result;
  const auto* scores = static_cast<const float*>(outputs[0]->dl_tensor.data);
  result.scores.assign(scores, scores + outputs[0]->dl_tensor.shape[0] * 8);
  result.calls = *static_cast<const int64_t*>(outputs[1]->dl_tensor.data);
  for (DLManagedTensor* output : outputs) output->deleter(output);
  return result;
}

class ApiTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_instruction_set("sse2")) GTEST_SKIP() << "the stored package is for x86-64";
    ASSERT_EQ(tilefuse_package_open(STORED_PACKAGE, 3, 0, &package), TILEFUSE_OK);
    ASSERT_EQ(tilefuse_instance_create(package, &instance), TILEFUSE_OK);
  }
  void TearDown() override {
    tilefuse_instance_destroy(instance);
    tilefuse_package_close(package);
  }

  static tilefuse_status open_changed(const std::function<void(std::string&)>& change) {
    std::string bytes(MappedFile(STORED_PACKAGE).bytes());
    change(bytes);
    const std::string path = cat(::testing::TempDir(), "tilefuse-", getpid(), ".tfp");
    std::ofstream(path, std::ios::binary) << bytes;
    tilefuse_package* opened = nullptr;
    const tilefuse_status status = tilefuse_package_open(path.c_str(), 1, 0, &opened);
    tilefuse_package_close(opened);
    std::filesystem::remove(path);
    return status;
  }

  tilefuse_package* package = nullptr;
  tilefuse_instance* instance = nullptr;
};

TEST_F(ApiTest, ListsItsPorts) {
  size_t count = 0;
  const tilefuse_port* ports = tilefuse_package_inputs(package, &count);
  ASSERT_EQ(count, 3);
  EXPECT_STREQ(ports[0].name, "x");
  EXPECT_EQ(std::vector(ports[0].shape, ports[0].shape + ports[0].ndim),
            (std::vector<int64_t>{-1, 6}));
  EXPECT_EQ(ports[1].dtype.bits, 64);
  EXPECT_TRUE(ports[2].is_written && !ports[0].is_written);
  EXPECT_STREQ(tilefuse_package_outputs(package, &count)[2].name, "rows");
}

TEST_F(ApiTest, ThreadsShareAPackageButNotItsState) {
  const std::vector<float> expected = run(instance, Inputs(1000)).scores;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      tilefuse_instance* own = nullptr;
      ASSERT_EQ(tilefuse_instance_create(package, &own), TILEFUSE_OK);
      for (int call = 1; call <= 50; ++call) {
        const Result result = run(own, Inputs(1000));
        EXPECT_EQ(result.calls, call);
        EXPECT_EQ(result.scores, expected);
      }
      tilefuse_instance_destroy(own);
    });
  }
}

TEST_F(ApiTest, TakesNegativeStridesAndUnalignedData) {
  const Inputs plain(5);
  Inputs odd(5);
  std::vector<char> bytes(1 + 30 * sizeof(float));
  for (size_t i = 0; i < 30; ++i) std::memcpy(&bytes[1 + i * 4], &plain.x[29 - i], 4);
  std::array<int64_t, 2> strides{-6, -1};
  odd.tensors[0] = {bytes.data(), kCpu, 2, kFloat, odd.shape.data(), strides.data(), 1 + 29 * 4};
  EXPECT_EQ(run(instance, odd).scores, run(instance, plain).scores);
}

TEST_F(ApiTest, HandlesAreReleasedInAnyOrder) {
  const Inputs inputs(2);
  tilefuse_package_close(std::exchange(package, nullptr));
  std::array<DLManagedTensor*, 3> outputs{};
  ASSERT_EQ(tilefuse_run(instance, inputs.tensors.data(), 3, outputs.data(), 3, nullptr),
            TILEFUSE_OK);
  tilefuse_instance_destroy(std::exchange(instance, nullptr));
  EXPECT_EQ(*static_cast<const int64_t*>(outputs[2]->dl_tensor.data), 2);
  for (DLManagedTensor* output : outputs) output->deleter(output);
}

TEST_F(ApiTest, RefusesBadInputs) {
  const std::vector<std::pair<std::function<void(Inputs&)>, const char*>> cases{
      {[](Inputs& in) { in.tensors[0].device = {kDLCUDA, 0}; }, "'x' is on cuda:0, but must be"},
      {[](Inputs& in) { in.tensors[0].device = {kDLVulkan, 0}; }, "neither the CPU nor"},
      {[](Inputs& in) { in.tensors[0].dtype.lanes = 4; }, "'x' has a dtype that no package"},
      {[](Inputs& in) { in.tensors[1].dtype.bits = 32; }, "'ids' has dtype int32"},
      {[](Inputs& in) { in.tensors[0].ndim = -1; }, "impossible rank"},
      {[](Inputs& in) { in.tensors[0].shape = nullptr; }, "no shape"},
      {[](Inputs& in) { in.tensors[0].data = nullptr; }, "'x' has no memory"},
      {[](Inputs& in) { in.shape = {INT64_MAX, INT64_MAX}; }, "impossible sizes"},
      {[](Inputs& in) { in.shape[0] = -2; }, "impossible sizes"},
  };
  for (const auto& [change, message] : cases) {
    Inputs inputs(2);
    change(inputs);
    EXPECT_EQ(run(instance, inputs).status, TILEFUSE_ERROR_ARGUMENT);
    EXPECT_THAT(tilefuse_error_message(), HasSubstr(message));
  }
  EXPECT_EQ(run(nullptr, Inputs(2)).status, TILEFUSE_ERROR_ARGUMENT);
  EXPECT_EQ(tilefuse_run(instance, nullptr, 0, nullptr, 0, nullptr), TILEFUSE_ERROR_ARGUMENT);
  EXPECT_EQ(run(instance, Inputs(2)).calls, 1);

  Inputs outside(2);
  outside.ids[1] = 6;
  EXPECT_EQ(run(instance, outside).status, TILEFUSE_ERROR_RUN);
}

TEST_F(ApiTest, SaysWhyAPackageDoesNotOpen) {
  tilefuse_package* none = nullptr;
  EXPECT_EQ(tilefuse_package_open("/no/such/file", 0, 0, &none), TILEFUSE_ERROR_FILE);
  EXPECT_EQ(tilefuse_package_open(nullptr, 0, 0, &none), TILEFUSE_ERROR_ARGUMENT);
  EXPECT_EQ(open_changed([](std::string& file) { file.pop_back(); }), TILEFUSE_ERROR_DAMAGED);
  EXPECT_EQ(open_changed(reseal), TILEFUSE_OK);

  const auto replacing = [](const std::string& from, const std::string& to) {
    return open_changed([&](std::string& file) {
      file.replace(file.find(from), to.size(), to);
      reseal(file);
    });
  };
  EXPECT_EQ(replacing("TILEFUSE", "TILEFUSE\x09"), TILEFUSE_ERROR_UNSUPPORTED);
  EXPECT_THAT(tilefuse_error_message(),
              HasSubstr("newer release of Tilefuse: its format is version 9"));
  EXPECT_EQ(replacing("is_written", "is_unknown"), TILEFUSE_ERROR_UNSUPPORTED);
  EXPECT_THAT(tilefuse_error_message(), HasSubstr("has no 'is_unknown'"));
  EXPECT_EQ(replacing("sse2", "neon"), TILEFUSE_ERROR_UNSUPPORTED);
  EXPECT_THAT(tilefuse_error_message(), HasSubstr("needs a CPU with neon"));
  EXPECT_EQ(replacing("\xa3gpu", "\xa3gpu\x0b"), TILEFUSE_ERROR_UNSUPPORTED);
  EXPECT_THAT(tilefuse_error_message(), HasSubstr("GPU"));
}

TEST(Processor, KnowsWhichGpuRunsWhichCode) {
  EXPECT_TRUE(runs_gpu_code(89, 80));
  EXPECT_TRUE(runs_gpu_code(90, 90));
  EXPECT_FALSE(runs_gpu_code(80, 86));
  EXPECT_FALSE(runs_gpu_code(90, 80));
  EXPECT_FALSE(runs_gpu_code(103, 100));
}

}  // namespace
}  // namespace tilefuse::package
