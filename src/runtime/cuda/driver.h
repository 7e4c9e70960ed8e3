#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tilefuse::runtime {

/// The part of NVIDIA's driver API that the runtime uses, declared here so that building needs no
/// CUDA toolkit. Every handle and device pointer is a `void*`.
struct CudaDriver {
  using Result = int;

  struct LaunchAttribute {
    // NOLINTNEXTLINE(performance-enum-size): the ABI's.
    enum Id : int { kCooperative = 2, kClusterSize = 4, kClusterPolicy = 5, kStartEarly = 6 };

    Id id;
    alignas(8) std::array<uint32_t, 16> value;
  };

  struct LaunchConfig {
    std::array<uint32_t, 3> grid;
    std::array<uint32_t, 3> block;
    uint32_t shared_bytes;
    void* stream;
    const LaunchAttribute* attributes;
    uint32_t attribute_count;
  };

  static constexpr int kDeviceCacheBytes = 38;
  static constexpr int kDeviceSharedBytes = 97;
  static constexpr int kFunctionMaxThreads = 0;
  static constexpr int kFunctionStaticSharedBytes = 1;
  static constexpr int kFunctionMaxDynamicSharedBytes = 8;
  static constexpr int kFunctionLargeClusters = 14;
  static constexpr int kPreferShared = 1;
  static constexpr uint32_t kSpreadClusters = 1;
  static constexpr unsigned kStreamNonBlocking = 1;
  static constexpr unsigned kEventWithoutTiming = 2;
  static constexpr int kCaptureRelaxed = 2;

  /// Throws a UserError if there is no driver.
  static const CudaDriver& get();

  /// Throws a UserError that says what was being done, unless `result` is success.
  void check(Result result, const char* doing) const {
    if (result != 0) raise(result, doing);
  }
  [[noreturn]] void raise(Result result, const char* doing) const;

  /// Before CUDA 12.3, a graph cannot hold a kernel that starts early.
  bool may_start_early;

  Result (*init)(unsigned flags);
  Result (*version)(int* number);
  Result (*error_string)(Result error, const char** text);
  Result (*device_get)(int* device, int index);
  Result (*device_attribute)(int* value, int attribute, int device);
  Result (*retain_primary_context)(void** context, int device);
  Result (*get_context)(void** context);
  Result (*set_context)(void* context);
  Result (*load_module)(void** module, const void* image);
  Result (*unload_module)(void* module);
  Result (*module_function)(void** function, void* module, const char* name);
  Result (*get_function_attribute)(int* value, int attribute, void* function);
  Result (*set_function_attribute)(void* function, int attribute, int value);
  Result (*set_cache_config)(void* function, int config);
  Result (*launch)(const LaunchConfig* config, void* function, void** params, void** extra);
  Result (*allocate)(void** data, size_t bytes);
  Result (*free)(void* data);
  Result (*synchronize_context)();
  Result (*copy)(void* to, const void* from, size_t bytes, void* stream);
  Result (*fill)(void* to, unsigned char value, size_t bytes, void* stream);
  Result (*synchronize)(void* stream);
  Result (*capture_status)(void* stream, int* status);
  Result (*create_event)(void** event, unsigned flags);
  Result (*destroy_event)(void* event);
  Result (*record_event)(void* event, void* stream);
  Result (*wait_for_event)(void* stream, void* event, unsigned flags);
  Result (*elapsed)(float* milliseconds, void* start, void* end);
  Result (*create_stream)(void** stream, unsigned flags);
  Result (*begin_capture)(void* stream, int mode);
  Result (*end_capture)(void* stream, void** graph);
  Result (*exchange_capture_mode)(int* mode);
  Result (*instantiate_graph)(void** instance, void* graph, uint64_t flags);
  Result (*launch_graph)(void* instance, void* stream);
  Result (*destroy_graph)(void* graph);
  Result (*destroy_instance)(void* instance);
  Result (*encode_tensor_map)(void* map, int element_type, uint32_t rank, int64_t address,
                              const uint64_t* sizes, const uint64_t* strides, const uint32_t* block,
                              const uint32_t* steps, int interleave, int swizzle, int promotion,
                              int padding);
};

/// While it lives, this thread may make calls that a capture elsewhere would forbid.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const CudaDriver& driver) : driver_(driver) {
    driver_.exchange_capture_mode(&mode_);
  }
  ~RelaxedCapture() { driver_.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  const CudaDriver& driver_;
  int mode_ = CudaDriver::kCaptureRelaxed;
};

}  // namespace tilefuse::runtime
