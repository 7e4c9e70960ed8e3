#include "runtime/cuda/driver.h"

#include "runtime/shared_library.h"
#include "support/error.h"

namespace tilefuse::runtime {
namespace {

static_assert(sizeof(CudaDriver::LaunchAttribute) == 72 && sizeof(CudaDriver::LaunchConfig) == 56);

CudaDriver load_driver() {
  const auto library = SharedLibrary::open({"libcuda.so.1"});
  if (!library) fail(ErrorKind::Unsupported, "NVIDIA's driver (libcuda.so.1) is not installed");
  CudaDriver driver{};
  library->bind(driver.init, "cuInit");
  library->bind(driver.version, "cuDriverGetVersion");
  library->bind(driver.error_string, "cuGetErrorString");
  library->bind(driver.device_get, "cuDeviceGet");
  library->bind(driver.device_attribute, "cuDeviceGetAttribute");
  library->bind(driver.retain_primary_context, "cuDevicePrimaryCtxRetain");
  library->bind(driver.get_context, "cuCtxGetCurrent");
  library->bind(driver.set_context, "cuCtxSetCurrent");
  library->bind(driver.load_module, "cuModuleLoadData");
  library->bind(driver.unload_module, "cuModuleUnload");
  library->bind(driver.module_function, "cuModuleGetFunction");
  library->bind(driver.get_function_attribute, "cuFuncGetAttribute");
  library->bind(driver.set_function_attribute, "cuFuncSetAttribute");
  library->bind(driver.set_cache_config, "cuFuncSetCacheConfig");
  library->bind(driver.launch, "cuLaunchKernelEx");
  library->bind(driver.allocate, "cuMemAlloc_v2");
  library->bind(driver.free, "cuMemFree_v2");
  library->bind(driver.synchronize_context, "cuCtxSynchronize");
  library->bind(driver.copy, "cuMemcpyAsync");
  library->bind(driver.fill, "cuMemsetD8Async");
  library->bind(driver.synchronize, "cuStreamSynchronize");
  library->bind(driver.capture_status, "cuStreamIsCapturing");
  library->bind(driver.create_event, "cuEventCreate");
  library->bind(driver.destroy_event, "cuEventDestroy_v2");
  library->bind(driver.record_event, "cuEventRecord");
  library->bind(driver.wait_for_event, "cuStreamWaitEvent");
  library->bind(driver.elapsed, "cuEventElapsedTime");
  library->bind(driver.create_stream, "cuStreamCreate");
  library->bind(driver.begin_capture, "cuStreamBeginCapture_v2");
  library->bind(driver.end_capture, "cuStreamEndCapture");
  library->bind(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  library->bind(driver.instantiate_graph, "cuGraphInstantiateWithFlags");
  library->bind(driver.launch_graph, "cuGraphLaunch");
  library->bind(driver.destroy_graph, "cuGraphDestroy");
  library->bind(driver.destroy_instance, "cuGraphExecDestroy");
  library->bind(driver.encode_tensor_map, "cuTensorMapEncodeTiled");
  driver.check(driver.init(0), "starting the driver");
  int version = 0;
  driver.check(driver.version(&version), "starting the driver");
  driver.may_start_early = version >= 12030;
  return driver;
}

}  // namespace

const CudaDriver& CudaDriver::get() {
  static const CudaDriver driver = load_driver();
  return driver;
}

void CudaDriver::raise(Result result, const char* doing) const {
  const char* text = nullptr;
  error_string(result, &text);
  fail(ErrorKind::Runtime, "CUDA error: ", text != nullptr ? text : "unknown error", " (", result,
       ", while ", doing, ")");
}

}  // namespace tilefuse::runtime
