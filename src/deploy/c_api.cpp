// libtilefuse_runtime.

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "package/layout.h"
#include "package/standalone.h"
#include "runtime/validate.h"
#include "tilefuse/runtime.h"

using namespace tilefuse;
using package::PlainHost;
using runtime::Tensor;

namespace {

// Older releases of DLPack's header lack these.
constexpr uint8_t kDlBool = 6;
constexpr uint8_t kDlFloat8E4M3 = 10;
constexpr uint8_t kDlFloat8E5M2 = 12;

constexpr int kMostThreads = 4096;

DLDataType to_dlpack(DType dtype) {
  const uint8_t code = dtype == DType::Bool     ? kDlBool
                       : dtype == DType::F8E4M3 ? kDlFloat8E4M3
                       : dtype == DType::F8E5M2 ? kDlFloat8E5M2
                       : dtype == DType::BF16   ? uint8_t{kDLBfloat}
                       : is_float(dtype)        ? uint8_t{kDLFloat}
                       : is_signed_int(dtype)   ? uint8_t{kDLInt}
                                                : uint8_t{kDLUInt};
  return {code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DLDevice to_dlpack(Device device) { return {device.is_cpu() ? kDLCPU : kDLCUDA, device.index}; }

void require(bool condition, const char* problem) {
  if (!condition) fail(ErrorKind::Value, problem);
}

DType from_dlpack(DLDataType given, const std::string& what) {
  for (int number = 0; number <= static_cast<int>(DType::F64); ++number) {
    const DLDataType known = to_dlpack(static_cast<DType>(number));
    if (given.code == known.code && given.bits == known.bits && given.lanes == 1) {
      return static_cast<DType>(number);
    }
  }
  fail(ErrorKind::Value, what, " has a dtype that no package takes: code ", int{given.code}, ", ",
       int{given.bits}, " bits, ", given.lanes, " lanes");
}

Device from_dlpack(const DLDevice& given, const std::string& what) {
  // C may have put a number there that is none of the enumerators.
  const auto [type, index] = std::bit_cast<std::array<int32_t, 2>>(given);
  if (type == kDLCPU || type == kDLCUDAHost) return {};
  if ((type != kDLCUDA && type != kDLCUDAManaged) || index < 0 || index >= runtime::kMostDevices) {
    fail(ErrorKind::Value, what, " is on device ", index, " of type ", type,
         ", which is neither the CPU nor a CUDA device");
  }
  return {Device::Kind::Cuda, index};
}

Tensor borrow(const DLTensor& given, const std::string& what) {
  if (given.ndim < 0 || given.ndim > runtime::kMostAxes || (given.ndim > 0 && !given.shape)) {
    fail(ErrorKind::Value, what, " has an impossible rank of ", given.ndim, ", or no shape");
  }
  const std::span<const int64_t> sizes(given.shape, given.ndim);
  const std::vector<int64_t> strides = given.strides != nullptr
                                           ? std::vector(given.strides, given.strides + given.ndim)
                                           : package::dense_strides(sizes);
  const runtime::Layout layout{from_dlpack(given.dtype, what), sizes, strides};
  const auto extent = package::extent_of(layout);
  if (!extent)
    fail(ErrorKind::Value, what, " has impossible sizes or strides: [", join(sizes), "]");
  auto* data = static_cast<std::byte*>(given.data);
  if (data == nullptr && extent->end > 0) fail(ErrorKind::Value, what, " has no memory");
  return PlainHost::wrap(data ? data + given.byte_offset : nullptr, from_dlpack(given.device, what),
                         layout);
}

/// A tensor on its way to the caller.
struct Managed {
  Managed(Tensor given, PlainHost& host) : tensor(std::move(given)) {
    const auto [data, device, layout] = host.describe(tensor);
    // An axis of length 1 may have had any stride.
    strides = package::dense_strides(layout.sizes);
    TF_CHECK(package::has_strides(layout, strides), "an output is not contiguous");
    handle = {{data, to_dlpack(device), static_cast<int>(strides.size()), to_dlpack(layout.dtype),
               const_cast<int64_t*>(layout.sizes.data()), strides.data(), 0},
              this,
              [](DLManagedTensor* self) { delete static_cast<Managed*>(self->manager_ctx); }};
  }

  Tensor tensor;
  std::vector<int64_t> strides;
  DLManagedTensor handle{};
};

struct Ports {
  Ports(const std::vector<package::Port>& all, const package::Model& model) : shapes(all.size()) {
    for (const package::Port& port : all) {
      std::vector<int64_t>& shape = shapes[ports.size()];
      for (const package::Axis& axis : port.axes) {
        shape.push_back(axis.size || !axis.formula.empty() ? -1 : axis.offset);
      }
      ports.push_back({port.name.c_str(), to_dlpack(port.dtype),
                       to_dlpack(model.device_of(port.on_gpu)), static_cast<int>(shape.size()),
                       shape.data(), port.is_written});
    }
  }

  std::vector<std::vector<int64_t>> shapes;
  std::vector<tilefuse_port> ports;
};

const tilefuse_port* list(const Ports* ports, size_t* count) {
  if (count != nullptr) *count = ports != nullptr ? ports->ports.size() : 0;
  return ports != nullptr ? ports->ports.data() : nullptr;
}

// Reporting that there is no memory must not need any.
thread_local std::array<char, 2048> last_error;

tilefuse_status report(tilefuse_status status, std::string_view message) {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

template <typename Body>
tilefuse_status guarded(const Body& body) noexcept {
  try {
    body();
    return TILEFUSE_OK;
  } catch (const package::FileError& error) {
    return report(TILEFUSE_ERROR_FILE, error.what());
  } catch (const package::Damaged& error) {
    return report(TILEFUSE_ERROR_DAMAGED, error.what());
  } catch (const runtime::OutOfMemory& error) {
    return report(TILEFUSE_ERROR_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return report(TILEFUSE_ERROR_MEMORY, "out of memory");
  } catch (const UserError& error) {
    return report(error.kind() == ErrorKind::Value         ? TILEFUSE_ERROR_ARGUMENT
                  : error.kind() == ErrorKind::Unsupported ? TILEFUSE_ERROR_UNSUPPORTED
                                                           : TILEFUSE_ERROR_RUN,
                  error.what());
  } catch (const std::system_error& error) {
    return report(TILEFUSE_ERROR_RUN, error.what());
  } catch (const std::exception& error) {
    return report(TILEFUSE_ERROR_INTERNAL, error.what());
  }
}

}  // namespace

struct tilefuse_package {
  explicit tilefuse_package(std::shared_ptr<package::Standalone> opened)
      : loaded(std::move(opened)),
        inputs(loaded->model.manifest().inputs, loaded->model),
        outputs(loaded->model.manifest().outputs, loaded->model) {}

  std::shared_ptr<package::Standalone> loaded;
  Ports inputs;
  Ports outputs;
};

struct tilefuse_instance {
  explicit tilefuse_instance(std::shared_ptr<package::Standalone> opened)
      : loaded(std::move(opened)), instance(loaded->model) {}

  std::shared_ptr<package::Standalone> loaded;
  package::Instance instance;
};

const char* tilefuse_error_message() { return last_error.data(); }

tilefuse_status tilefuse_package_open(const char* path, int threads, int gpu,
                                      tilefuse_package** package) {
  return guarded([&] {
    require(package != nullptr, "there is nowhere to put the package");
    *package = nullptr;
    require(path != nullptr, "the path is NULL");
    require(threads >= 0 && threads <= kMostThreads, "threads must be from 0 to 4096");
    require(gpu >= 0 && gpu < runtime::kMostDevices, "there is no GPU with that index");
    *package = new tilefuse_package(std::make_shared<package::Standalone>(path, threads, gpu));
  });
}

void tilefuse_package_close(tilefuse_package* package) { delete package; }

const tilefuse_port* tilefuse_package_inputs(const tilefuse_package* package, size_t* count) {
  return list(package != nullptr ? &package->inputs : nullptr, count);
}

const tilefuse_port* tilefuse_package_outputs(const tilefuse_package* package, size_t* count) {
  return list(package != nullptr ? &package->outputs : nullptr, count);
}

tilefuse_status tilefuse_instance_create(const tilefuse_package* package,
                                         tilefuse_instance** instance) {
  return guarded([&] {
    require(instance != nullptr, "there is nowhere to put the instance");
    *instance = nullptr;
    require(package != nullptr, "the package is NULL");
    *instance = new tilefuse_instance(package->loaded);
  });
}

void tilefuse_instance_destroy(tilefuse_instance* instance) {
  if (instance == nullptr) return;
  // Any stream may still be writing to its state, whose memory the next instance would get.
  const package::Model& model = instance->loaded->model;
  if (std::ranges::any_of(model.manifest().state, &package::Weight::on_gpu)) {
    guarded([&] {
      const runtime::CudaStream context(runtime::CudaDevice::get(model.device_of(true).index),
                                        nullptr);
      context.device().driver().synchronize_context();
    });
  }
  delete instance;
}

tilefuse_status tilefuse_run(tilefuse_instance* instance, const DLTensor* inputs,
                             size_t input_count, DLManagedTensor** outputs, size_t output_count,
                             void* stream) {
  return guarded([&] {
    require(outputs != nullptr || output_count == 0, "there is nowhere to put the outputs");
    std::fill_n(outputs, output_count, nullptr);
    require(instance != nullptr, "the instance is NULL");
    require(inputs != nullptr || input_count == 0, "the inputs are NULL");
    package::Standalone& loaded = *instance->loaded;
    const package::Manifest& manifest = loaded.model.manifest();
    if (input_count != manifest.inputs.size() || output_count != manifest.outputs.size()) {
      fail(ErrorKind::Value, "the package has ", manifest.inputs.size(), " inputs and ",
           manifest.outputs.size(), " outputs, not ", input_count, " and ", output_count);
    }
    std::vector<runtime::Value> values;
    values.reserve(input_count);
    for (size_t i = 0; i < input_count; ++i) {
      values.emplace_back(borrow(inputs[i], "the input '" + manifest.inputs[i].name + "'"));
    }

    const PlainHost::OnStream on_stream(stream);
    std::vector<std::unique_ptr<Managed>> results;
    for (Tensor& result : loaded.run(instance->instance, values)) {
      results.push_back(std::make_unique<Managed>(std::move(result), loaded.host));
    }
    for (size_t i = 0; i < output_count; ++i) outputs[i] = &results[i].release()->handle;
  });
}

tilefuse_status tilefuse_copy(const tilefuse_package* package, const DLTensor* tensor,
                              DLDevice device, void* stream, DLManagedTensor** copy) {
  return guarded([&] {
    require(copy != nullptr, "there is nowhere to put the copy");
    *copy = nullptr;
    require(package != nullptr && tensor != nullptr, "the package or the tensor is NULL");
    PlainHost& host = package->loaded->host;
    const PlainHost::OnStream on_stream(stream);
    Tensor result = host.copy_to(from_dlpack(device, "the copy"), borrow(*tensor, "the tensor"));
    *copy = &(new Managed(std::move(result), host))->handle;
  });
}
