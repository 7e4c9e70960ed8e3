#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "support/dtype.h"

namespace tilefuse::runtime {

/// The part of PyTorch's stable C interface that the runtime uses. A tensor is a `void*`.
struct TorchShim {
  using Status = int32_t;
  /// A value on the boxed dispatcher's stack.
  using Word = uint64_t;

  /// One device type's matmuls, which write into `out`.
  struct Matmuls {
    using Plain = Status (*)(void* out, void* a, void* b);
    using Adding = Status (*)(void* out, void* addend, void* a, void* b, double beta, double alpha);

    Plain mm = nullptr;
    Plain bmm = nullptr;
    Adding addmm = nullptr;
    Adding baddbmm = nullptr;
  };

  static constexpr int kDTypeCount = static_cast<int>(DType::F64) + 1;
  /// The version of the boxed calling convention that is spoken here: PyTorch 2.11's.
  static constexpr uint64_t kVersion = uint64_t{2} << 56 | uint64_t{11} << 48;

  /// Throws a UserError unless PyTorch is loaded in this process.
  TorchShim();

  /// What the last failed call on this thread reported.
  std::string last_error() const;

  std::array<int32_t, kDTypeCount> dtypes{};  ///< PyTorch's number for each DType.
  int32_t cpu = 0;
  int32_t cuda = 0;

  Status (*get_data)(void* tensor, void** data);
  Status (*get_rank)(void* tensor, int64_t* rank);
  Status (*get_sizes)(void* tensor, int64_t** sizes);
  Status (*get_strides)(void* tensor, int64_t** strides);
  Status (*get_dtype)(void* tensor, int32_t* dtype);
  Status (*get_device_type)(void* tensor, int32_t* type);
  Status (*get_device_index)(void* tensor, int32_t* index);
  Status (*get_storage_offset)(void* tensor, int64_t* offset);

  Status (*empty_strided)(int64_t rank, const int64_t* sizes, const int64_t* strides, int32_t dtype,
                          int32_t device_type, int32_t device_index, void** result);
  /// A view of the same type, `offset` elements after the tensor's first.
  Status (*reinterpret)(void* tensor, int64_t rank, const int64_t* sizes, const int64_t* strides,
                        int64_t offset, void** result);
  /// A view of any type, `offset` bytes into a tensor that starts where its storage does.
  Status (*carve)(void* tensor, int64_t offset, int32_t dtype, int64_t rank, const int64_t* sizes,
                  const int64_t* strides, void** result);
  /// A tensor of memory that it does not own.
  Status (*from_blob)(void* data, int64_t rank, const int64_t* sizes, const int64_t* strides,
                      int64_t offset, int32_t dtype, int32_t device_type, int32_t device_index,
                      void** result);
  Status (*new_undefined)(void** result);
  Status (*new_handle)(void* tensor, void** result);
  Status (*copy)(void* to, void* from, int32_t non_blocking);
  Status (*zero)(void* tensor);

  Status (*call_dispatcher)(const char* op, const char* overload, Word* stack, uint64_t version);
  Status (*new_list)(size_t capacity, void** list);
  Status (*list_push)(void* list, Word item);

  bool (*grad_mode)();
  void (*set_grad_mode)(bool enabled);

  Matmuls cpu_matmuls;

  // Null in a build of PyTorch without CUDA.
  Matmuls cuda_matmuls;
  Status (*current_stream)(int32_t device, void** stream) = nullptr;

  /// The results are four tensors, two integers and three tensors.
  Status (*flash_attention)(void* query, void* key, void* value, double dropout, int32_t causal,
                            int32_t debug_mask, const double* scale, void**, void**, void**, void**,
                            int64_t*, int64_t*, void**, void**, void**) = nullptr;
  Status (*cudnn_attention)(void* query, void* key, void* value, void** bias, int32_t log_sum_exp,
                            double dropout, int32_t causal, int32_t debug_mask, const double* scale,
                            void**, void**, void**, void**, int64_t*, int64_t*, void**, void**,
                            void**) = nullptr;

  // Null before PyTorch 2.13.
  Status (*new_word)(Word** word) = nullptr;
  const char* (*error_text)() = nullptr;

  /// Deletes a tensor's handle. It has no context, so that a Tensor stays two words.
  static void release(void* tensor);
};

}  // namespace tilefuse::runtime
