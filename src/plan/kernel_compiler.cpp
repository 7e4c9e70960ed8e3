#include "plan/kernel_compiler.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <tuple>

#include "plan/cpu_code.h"
#include "support/error.h"
#include "support/progress.h"
#include "tile/text.h"

namespace tilefuse::plan {
namespace {

runtime::ParamType param_type(const tile::Type& type) {
  using runtime::ParamType;
  if (type.is_pointer()) return ParamType::Pointer;
  switch (type.scalar) {
    case tile::Scalar::I1: return ParamType::I1;
    case tile::Scalar::I8: return ParamType::I8;
    case tile::Scalar::I16: return ParamType::I16;
    case tile::Scalar::I32: return ParamType::I32;
    case tile::Scalar::I64: return ParamType::I64;
    case tile::Scalar::F16: return ParamType::F16;
    case tile::Scalar::BF16: return ParamType::BF16;
    case tile::Scalar::F32: return ParamType::F32;
    case tile::Scalar::F64: return ParamType::F64;
    default: TF_FAIL("a kernel parameter of type ", type);
  }
}

std::vector<runtime::Param> params_of(const KernelJob& job) {
  if (job.verbatim_params) return *job.verbatim_params;
  const tile::Function& function = job.module.kernel();
  TF_CHECK(function.params().size() == job.arguments.size(), function.name);
  std::vector<runtime::Param> params;
  params.reserve(job.arguments.size());
  for (size_t i = 0; i < job.arguments.size(); ++i) {
    params.push_back({job.arguments[i], param_type(function.type(function.params()[i]))});
  }
  return params;
}

// Everything but the text that the result depends on.
std::string settings_of(const KernelJob& job) {
  const cuda::Request& o = job.options;
  std::vector<int> params;
  for (const runtime::Param& param : params_of(job)) {
    params.insert(params.end(), {param.argument, param.pads_with_nan, param.rounds_to_tf32});
  }
  return cat(job.device, ' ', join(params), ';', o.other_options, o.may_fail, ';',
             join(std::vector<int>{o.num_warps, o.num_stages, o.contract, o.architecture,
                                   o.num_ctas, o.max_registers, o.cooperative, o.flush_denormals}));
}

// After a failure or a Ctrl-C, no further task begins.
void for_each_in_parallel(size_t count, int threads, const std::function<void(size_t)>& task) {
  const Progress progress("compiling kernels");
  std::atomic<size_t> next = 0;
  const auto work = [&](bool reports) {
    try {
      for (size_t i = next++; i < count; i = next++) {
        if (reports) progress.count(i, count);
        task(i);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> workers;
  for (size_t i = 1; i < std::min<size_t>(threads, count); ++i) {
    workers.push_back(std::async(std::launch::async, work, false));
  }
  work(true);
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace

std::string KernelJob::text() const { return verbatim_params ? options.ttir : tile::print(module); }

std::vector<int> KernelCompiler::compile(const std::vector<KernelJob>& jobs) {
  // Nothing is remembered until all have compiled, so a failure leaves no half-made kernel behind.
  std::unordered_map<std::string, int> fresh_positions;
  std::vector<runtime::Kernel> fresh;
  std::vector<std::tuple<size_t, const KernelJob*, std::string>> for_cpu;
  std::vector<size_t> for_gpu;
  std::vector<cuda::Request> requests;
  std::vector<int> result;
  for (const KernelJob& job : jobs) {
    std::string text = job.text();
    const std::string key = settings_of(job) + text;
    if (const auto known = positions_.find(key); known != positions_.end()) {
      result.push_back(known->second);
      continue;
    }
    const auto [entry, is_new] =
        fresh_positions.try_emplace(key, static_cast<int>(kernels_.size() + fresh.size()));
    result.push_back(entry->second);
    if (!is_new) continue;
    if (job.device.is_cpu()) {
      for_cpu.emplace_back(fresh.size(), &job, std::move(text));
    } else {
      for_gpu.push_back(fresh.size());
      requests.push_back(job.options);
      requests.back().ttir = std::move(text);
      requests.back().device = job.device.index;
      if (gpu_architecture_ != 0) requests.back().architecture = gpu_architecture_;
    }
    fresh.push_back({params_of(job), {}});
  }

  for_each_in_parallel(for_cpu.size(), threads_, [&](size_t i) {
    const auto& [position, job, text] = for_cpu[i];
    fresh[position].code =
        cpu_code_for(job->module, text, {.target = cpu_target_, .contract = job->options.contract},
                     store_.get());
  });
  if (!requests.empty()) {
    std::vector<runtime::CudaCode> cubins = cuda_->compile(requests);
    for (size_t i = 0; i < for_gpu.size(); ++i) fresh[for_gpu[i]].code = std::move(cubins[i]);
  }
  positions_.merge(fresh_positions);
  std::ranges::move(fresh, std::back_inserter(kernels_));
  return result;
}

}  // namespace tilefuse::plan
