#include "runtime/cuda/device.h"

#include <array>
#include <vector>

#include "runtime/cuda/blas.h"

namespace tilefuse::runtime {

CudaDevice& CudaDevice::get(int index) {
  constexpr int kMostDevices = 128;
  static std::array<std::once_flag, kMostDevices> once;
  // Never destroyed: at exit the driver may be gone first.
  static std::array<CudaDevice*, kMostDevices> devices;
  TF_CHECK(0 <= index && index < kMostDevices, "device ", index);
  std::call_once(once[index], [&] { devices[index] = new CudaDevice(index); });
  return *devices[index];
}

CudaDevice::CudaDevice(int index) : driver_(CudaDriver::get()), index_(index) {
  driver_.check(driver_.device_get(&handle_, index), "finding the device");
  driver_.check(driver_.retain_primary_context(&context_, handle_), "opening the device");
}

int CudaDevice::attribute(int which) const {
  int value = 0;
  driver_.check(driver_.device_attribute(&value, which, handle_), "querying the device");
  return value;
}

std::shared_ptr<const CudaDevice::Function> CudaDevice::load(const CudaCode& code) {
  std::string key = cat(code.entry, ' ', code.num_warps, ' ', code.shared_bytes, ' ', code.cubin);
  const std::lock_guard lock(mutex_);
  if (const auto found = functions_.find(key); found != functions_.end()) return found->second;

  const auto check = [&](CudaDriver::Result result) { driver_.check(result, "loading a kernel"); };
  const auto loaded = std::make_shared<Function>();
  Function& function = *loaded;
  check(driver_.load_module(&function.module, code.cubin.data()));
  std::unique_ptr<void, CudaDriver::Result (*)(void*)> unless_done(function.module,
                                                                   driver_.unload_module);
  check(driver_.module_function(&function.handle, function.module, code.entry.c_str()));

  int most_threads = 0;
  int static_bytes = 0;
  check(driver_.get_function_attribute(&most_threads, CudaDriver::kFunctionMaxThreads,
                                       function.handle));
  check(driver_.get_function_attribute(&static_bytes, CudaDriver::kFunctionStaticSharedBytes,
                                       function.handle));
  const int most_bytes = attribute(CudaDriver::kDeviceSharedBytes) - static_bytes;
  constexpr int kSharedBytesByDefault = 48 << 10;
  constexpr int kLargestPortableCluster = 8;
  if (code.shared_bytes > most_bytes) {
    function.refusal = cat("it needs ", code.shared_bytes,
                           " bytes of shared memory, and the device has ", most_bytes);
  } else if (code.num_warps * 32 > most_threads) {
    function.refusal = cat("it needs ", code.num_warps * 32,
                           " threads, and the device has registers for ", most_threads);
  } else if (code.shared_bytes + static_bytes > kSharedBytesByDefault) {
    check(driver_.set_cache_config(function.handle, CudaDriver::kPreferShared));
    check(driver_.set_function_attribute(function.handle,
                                         CudaDriver::kFunctionMaxDynamicSharedBytes, most_bytes));
  }
  if (code.num_ctas > kLargestPortableCluster) {
    check(driver_.set_function_attribute(function.handle, CudaDriver::kFunctionLargeClusters, 1));
  }
  std::ignore = unless_done.release();
  return functions_.emplace(std::move(key), loaded).first->second;
}

void CudaDevice::unload_unused() {
  std::vector<void*> unused;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(functions_, [&](const auto& entry) {
      if (entry.second.use_count() > 1) return false;
      std::atomic_thread_fence(std::memory_order_acquire);  // To see what its last holder did.
      if (entry.second->stays) return false;
      unused.push_back(entry.second->module);
      return true;
    });
  }
  const RelaxedCapture relaxed(driver_);
  for (void* module : unused) driver_.unload_module(module);
}

CudaBlas& CudaDevice::blas() {
  std::call_once(blas_once_, [&] { blas_ = std::make_shared<CudaBlas>(); });
  return *blas_;
}

}  // namespace tilefuse::runtime
