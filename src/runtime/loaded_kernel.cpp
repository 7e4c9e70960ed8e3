#include "runtime/loaded_kernel.h"

#include "runtime/cuda/tensor_map.h"
#include "runtime/scalar.h"

namespace tilefuse::runtime {

LoadedKernel::LoadedKernel(Kernel kernel, Device device)
    : kernel_(std::move(kernel)), device_(device) {
  const auto* code = std::get_if<CpuCode>(&kernel_.code);
  TF_CHECK(device.is_cpu() == (code != nullptr), "the kernel is not for ", device);
  if (code != nullptr) cpu_.emplace(*code);
}

const CudaDevice::Function& LoadedKernel::function(Frame& frame) const {
  if (is_loaded_.load(std::memory_order_acquire)) return *function_;
  const std::lock_guard lock(mutex_);
  if (function_ == nullptr) {
    const CudaStream& stream = frame.stream(device_);
    // Not in a destructor, which a garbage collector may run in the middle of a capture.
    if (!stream.capturing()) stream.device().unload_unused();
    function_ = stream.device().load(std::get<CudaCode>(kernel_.code));
    is_loaded_.store(true, std::memory_order_release);
  }
  return *function_;
}

std::string_view LoadedKernel::refusal(Frame& frame) const {
  if (cpu_) return {};
  const std::string& reason = std::get<CudaCode>(kernel_.code).refusal;
  return reason.empty() ? function(frame).refusal : reason;
}

void LoadedKernel::launch(std::span<const int64_t> arguments, std::array<int64_t, 3> grid,
                          int64_t work, Frame& frame) const {
  std::vector<uint64_t>& words = frame.launch_scratch().words;
  words.clear();
  words.reserve(kernel_.params.size() + 2);
  for (const Param& param : kernel_.params) {
    words.push_back(encode_param(param.type, arguments[param.argument]));
  }
  if (cpu_) {
    cpu_->launch(words, grid, frame.host().threads(), work);
    return;
  }

  // Triton gives every kernel two more pointers: its own global memory, and a profiler's.
  const auto& code = std::get<CudaCode>(kernel_.code);
  const int64_t bytes = code.scratch_bytes * code.num_ctas * grid[0] * grid[1] * grid[2];
  words.push_back(bytes > 0 ? reinterpret_cast<uintptr_t>(frame.scratch(device_, bytes)) : 0);
  words.push_back(0);

  std::vector<void*>& pointers = frame.launch_scratch().pointers;
  pointers.clear();
  pointers.reserve(words.size());
  for (uint64_t& word : words) pointers.push_back(&word);
  std::vector<TensorMap> maps;
  maps.reserve(code.tensor_maps.size());
  for (size_t i = 0; maps.size() < code.tensor_maps.size(); ++i) {
    if (kernel_.params.at(i).type != ParamType::TensorMap) continue;
    const auto params = std::span(kernel_.params).subspan(i);
    maps.push_back(encode_tensor_map(code.tensor_maps[maps.size()], params, arguments));
    pointers[i] = &maps.back();
  }
  const CudaDevice::Function& loaded = function(frame);
  CudaStream& stream = frame.stream(device_);
  if (frame.is_captured_by_caller()) loaded.stays = true;
  stream.launch(code, loaded.handle, grid, pointers.data());
}

}  // namespace tilefuse::runtime
