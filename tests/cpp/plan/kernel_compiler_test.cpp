#include "plan/kernel_compiler.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "tile/text.h"

namespace tilefuse::plan {
namespace {

KernelJob job_that_adds(int number) {
  const std::string text = cat(R"(module {
    tt.func public @kernel(%p: !tt.ptr<f32>) {
      %x = tt.load %p : !tt.ptr<f32>
      %c = arith.constant )",
                               number, R"(.0 : f32
      %y = math.exp %x : f32
      %z = arith.addf %y, %c : f32
      tt.store %p, %z : !tt.ptr<f32>
      tt.return
    }
  })");
  return {tile::parse(text), {0}};
}

std::vector<std::string> objects_of(const std::vector<KernelJob>& jobs, const Options& options) {
  KernelCompiler compiler(nullptr, options);
  std::vector<std::string> objects;
  for (const int position : compiler.compile(jobs)) {
    objects.push_back(std::get<runtime::CpuCode>(compiler.kernels()[position].code).object);
  }
  return objects;
}

TEST(KernelCompiler, ManyWithManyThreadsAndOneStoreGiveWhatOneThreadDoes) {
  std::vector<KernelJob> jobs;
  jobs.reserve(12);
  for (int i = 0; i < 12; ++i) jobs.push_back(job_that_adds(i % 9));
  const std::filesystem::path folder = cat(::testing::TempDir(), "tilefuse-kernels-", getpid());
  const Options parallel{.threads = 4,
                         .store = std::make_shared<runtime::Store>(folder, 1 << 20, "")};
  std::vector<std::vector<std::string>> results(3);
  {
    std::vector<std::jthread> callers;
    callers.reserve(results.size());
    for (auto& result : results) callers.emplace_back([&] { result = objects_of(jobs, parallel); });
  }
  std::filesystem::remove_all(folder);

  const std::vector<std::string> expected = objects_of(jobs, {});
  EXPECT_NE(expected[0], expected[1]);
  for (const auto& result : results) EXPECT_EQ(result, expected);
}

}  // namespace
}  // namespace tilefuse::plan
