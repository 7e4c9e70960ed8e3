#include "runtime/torch/host.h"

#include <algorithm>

namespace tilefuse::runtime {
namespace {

[[noreturn]] void raise(std::string_view what, const std::string& cause) {
  if (cause.find("out of memory") != std::string::npos) throw OutOfMemory(cause);
  fail(ErrorKind::Runtime, what, " failed: ", cause);
}

}  // namespace

TorchHost::TorchHost(Diagnosis diagnosis)
    : diagnosis_(std::move(diagnosis)), dtype_by_code_(std::ranges::max(shim_.dtypes) + 1) {
  for (int i = 0; i < TorchShim::kDTypeCount; ++i) {
    dtype_by_code_[shim_.dtypes[i]] = static_cast<DType>(i);
  }
}

void TorchHost::check(TorchShim::Status status, std::string_view what) const {
  if (status != 0) raise(what, shim_.last_error());
}

void TorchHost::check(TorchShim::Status status, const LibraryCall& call,
                      std::span<LibraryArgument> arguments) const {
  if (status == 0) return;
  const bool is_hidden = shim_.error_text == nullptr && diagnosis_;
  const std::string found = is_hidden ? diagnosis_(call, arguments) : "";
  raise(call.op, found.empty() ? shim_.last_error() : found);
}

Tensor TorchHost::share(const Tensor& tensor) {
  void* handle = nullptr;
  check(shim_.new_handle(tensor.get(), &handle), "sharing a tensor");
  return own(handle);
}

Tensor TorchHost::wrap(std::byte* data, const Layout& layout) {
  void* handle = nullptr;
  check(shim_.from_blob(data, std::ssize(layout.sizes), layout.sizes.data(), layout.strides.data(),
                        0, code_of(layout.dtype), shim_.cpu, 0, &handle),
        "wrapping memory");
  return own(handle);
}

void* TorchHost::stream(Device device) {
  if (shim_.current_stream == nullptr) fail(ErrorKind::Unsupported, "this PyTorch has no CUDA");
  void* stream = nullptr;
  check(shim_.current_stream(device.index, &stream), "finding the current stream");
  return stream;
}

Tensor TorchHost::allocate(Device device, const Layout& layout) {
  void* handle = nullptr;
  if (shim_.empty_strided(std::ssize(layout.sizes), layout.sizes.data(), layout.strides.data(),
                          code_of(layout.dtype), device.is_cpu() ? shim_.cpu : shim_.cuda,
                          device.index, &handle) != 0) {
    const std::string what = cat(layout.dtype, "[", join(layout.sizes), "] on ", device);
    const std::string cause = shim_.last_error();
    // After a kernel has faulted, the driver fails every call.
    if (cause.find("CUDA error") != std::string::npos) raise("allocating " + what, cause);
    throw OutOfMemory(cat("out of memory for ", what, ": ", cause));
  }
  return own(handle);
}

Tensor TorchHost::view(const Tensor& base, int64_t offset, const Layout& layout) {
  const auto viewing = [&](TorchShim::Status status) { check(status, "making a view"); };
  const int64_t rank = std::ssize(layout.sizes);
  const int width = size_of(layout.dtype);
  void* handle = nullptr;
  int32_t code = 0;
  viewing(shim_.get_dtype(base.get(), &code));
  if (code == code_of(layout.dtype) && offset % width == 0) {
    viewing(shim_.reinterpret(base.get(), rank, layout.sizes.data(), layout.strides.data(),
                              offset / width, &handle));
    return own(handle);
  }

  int64_t skipped = 0;
  viewing(shim_.get_storage_offset(base.get(), &skipped));
  Tensor start = base.borrow();
  if (skipped != 0) {
    viewing(shim_.reinterpret(base.get(), 0, nullptr, nullptr, -skipped, &handle));
    start = own(handle);
    offset += skipped * size_of(dtype_by_code_.at(code).value());
  }
  if (offset % width != 0) {
    fail(ErrorKind::Runtime, "a view as ", layout.dtype, " cannot start at byte ", offset,
         " of its storage");
  }
  viewing(shim_.carve(start.get(), offset, code_of(layout.dtype), rank, layout.sizes.data(),
                      layout.strides.data(), &handle));
  return own(handle);
}

TensorInfo TorchHost::describe(const Tensor& tensor) {
  void* handle = tensor.get();
  void* data = nullptr;
  int64_t rank = 0;
  int64_t* sizes = nullptr;
  int64_t* strides = nullptr;
  int32_t dtype = 0;
  int32_t device_type = 0;
  if (shim_.get_data(handle, &data) != 0 || shim_.get_rank(handle, &rank) != 0 ||
      shim_.get_sizes(handle, &sizes) != 0 || shim_.get_strides(handle, &strides) != 0 ||
      shim_.get_dtype(handle, &dtype) != 0 || shim_.get_device_type(handle, &device_type) != 0) {
    fail(ErrorKind::Value, "it is not a dense tensor with memory of its own");
  }
  if (dtype >= dtype_by_code_.size() || !dtype_by_code_[dtype]) {
    fail(ErrorKind::Value, "its dtype is not a bool, an integer or a common float");
  }
  Device device;
  if (device_type == shim_.cuda) {
    device.kind = Device::Kind::Cuda;
    check(shim_.get_device_index(handle, &device.index), "reading a tensor's device");
  } else if (device_type != shim_.cpu) {
    fail(ErrorKind::Value, "it is neither on the CPU nor on a CUDA device");
  }
  const auto axes = static_cast<size_t>(rank);
  return {static_cast<std::byte*>(data),
          device,
          {*dtype_by_code_[dtype], {sizes, axes}, {strides, axes}}};
}

void TorchHost::copy(const Tensor& to, const Tensor& from) {
  check(shim_.copy(to.get(), from.get(), 0), "a copy");
}

void TorchHost::zero(const Tensor& tensor) { check(shim_.zero(tensor.get()), "zeroing a tensor"); }

void TorchHost::matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& addend,
                       double alpha, double beta) {
  const TensorInfo info = describe(out);
  const TorchShim::Matmuls& ops = info.device.is_cpu() ? shim_.cpu_matmuls : shim_.cuda_matmuls;
  const bool batched = info.layout.sizes.size() == 3;
  if (!addend && alpha == 1) {
    check((batched ? ops.bmm : ops.mm)(out.get(), a.get(), b.get()), "a matmul");
    return;
  }
  // With a beta of 0 the addend is never read, so the output can stand in for it.
  check((batched ? ops.baddbmm : ops.addmm)(out.get(), (addend ? addend : out).get(), a.get(),
                                            b.get(), addend ? beta : 0, alpha),
        "a matmul");
}

}  // namespace tilefuse::runtime
