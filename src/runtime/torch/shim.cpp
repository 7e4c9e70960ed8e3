#include "runtime/torch/shim.h"

#include "runtime/shared_library.h"
#include "support/error.h"

namespace tilefuse::runtime {
namespace {

SharedLibrary torch_library() {
  const auto library = SharedLibrary::loaded({"libtorch_cpu.so"});
  if (!library) fail(ErrorKind::Runtime, "PyTorch is not loaded: import torch first");
  return *library;
}

int32_t constant(const SharedLibrary& library, const std::string& name) {
  int32_t (*getter)() = nullptr;
  library.bind(getter, name.c_str());
  return getter();
}

TorchShim::Matmuls matmuls_of(const SharedLibrary& library, std::string_view device) {
  const auto symbol = [&](const char* op) { return cat("aoti_torch_", device, "_", op, "_out"); };
  TorchShim::Matmuls matmuls;
  library.bind(matmuls.mm, symbol("mm").c_str());
  library.bind(matmuls.bmm, symbol("bmm").c_str());
  library.bind(matmuls.addmm, symbol("addmm").c_str());
  library.bind(matmuls.baddbmm, symbol("baddbmm").c_str());
  return matmuls;
}

}  // namespace

TorchShim::TorchShim() {
  const SharedLibrary torch = torch_library();
  for (int i = 0; i < kDTypeCount; ++i) {
    dtypes[i] = constant(torch, cat("aoti_torch_dtype_", name_of(static_cast<DType>(i))));
  }
  cpu = constant(torch, "aoti_torch_device_type_cpu");
  cuda = constant(torch, "aoti_torch_device_type_cuda");

  torch.bind(get_data, "aoti_torch_get_data_ptr");
  torch.bind(get_rank, "aoti_torch_get_dim");
  torch.bind(get_sizes, "aoti_torch_get_sizes");
  torch.bind(get_strides, "aoti_torch_get_strides");
  torch.bind(get_dtype, "aoti_torch_get_dtype");
  torch.bind(get_device_type, "aoti_torch_get_device_type");
  torch.bind(get_device_index, "aoti_torch_get_device_index");
  torch.bind(get_storage_offset, "aoti_torch_get_storage_offset");
  torch.bind(empty_strided, "aoti_torch_empty_strided");
  torch.bind(reinterpret, "aoti_torch__reinterpret_tensor");
  torch.bind(from_blob, "aoti_torch_create_tensor_from_blob");
  torch.bind(carve, "aoti_torch__alloc_from_pool");
  torch.bind(new_undefined, "aoti_torch_new_uninitialized_tensor");
  torch.bind(new_handle, "aoti_torch_new_tensor_handle");
  torch.bind(copy, "aoti_torch_copy_");
  torch.bind(zero, "aoti_torch_zero_");
  torch.bind(call_dispatcher, "torch_call_dispatcher");
  torch.bind(new_list, "torch_new_list_reserve_size");
  torch.bind(list_push, "torch_list_push_back");
  torch.bind(grad_mode, "aoti_torch_grad_mode_is_enabled");
  torch.bind(set_grad_mode, "aoti_torch_grad_mode_set_enabled");
  torch.bind_optional(new_word, "torch_new_stable_ivalue");
  torch.bind_optional(error_text, "torch_exception_get_what_without_backtrace");
  cpu_matmuls = matmuls_of(torch, "cpu");

  if (const auto gpu = SharedLibrary::loaded({"libtorch_cuda.so"})) {
    cuda_matmuls = matmuls_of(*gpu, "cuda");
    gpu->bind(current_stream, "aoti_torch_get_current_cuda_stream");
    gpu->bind(flash_attention, "aoti_torch_cuda__scaled_dot_product_flash_attention");
    gpu->bind(cudnn_attention, "aoti_torch_cuda__scaled_dot_product_cudnn_attention");
  }
}

std::string TorchShim::last_error() const {
  return error_text != nullptr ? error_text() : "PyTorch has printed the cause to standard error";
}

void TorchShim::release(void* tensor) {
  static const auto delete_handle = reinterpret_cast<Status (*)(void*)>(
      torch_library().require("aoti_torch_delete_tensor_object"));
  delete_handle(tensor);
}

}  // namespace tilefuse::runtime
