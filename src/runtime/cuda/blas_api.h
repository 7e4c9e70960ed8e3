#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tilefuse::runtime {

/// The part of cuBLASLt's API that the runtime uses, declared here so that building needs no CUDA
/// toolkit.
struct BlasApi {
  using Status = int;
  using SetAttribute = Status (*)(void* descriptor, int attribute, const void* value, size_t bytes);
  using Destroy = Status (*)(void* descriptor);

  struct Choice {
    std::array<uint64_t, 8> algorithm;
    size_t workspace_bytes;
    Status status;
    float waves;
    std::array<int, 4> reserved;
  };

  static constexpr int kF32 = 0;
  static constexpr int kF64 = 1;
  static constexpr int kF16 = 2;
  static constexpr int kBF16 = 14;
  static constexpr int kComputeF32 = 68;
  static constexpr int kComputeF64 = 70;
  static constexpr int kComputeTF32 = 77;

  static constexpr int kTransposeA = 3;
  static constexpr int kTransposeB = 4;
  static constexpr int kEpilogue = 7;
  static constexpr int kBiasPointer = 8;
  static constexpr uint32_t kNoEpilogue = 1;
  static constexpr uint32_t kAddBias = 4;
  static constexpr uint32_t kGelu = 32;

  static constexpr int kBatchCount = 5;
  static constexpr int kBatchStride = 6;

  static constexpr int kMostWorkspace = 1;
  static constexpr int kReductions = 3;
  static constexpr int kAlignmentOfA = 5;  ///< Those of B, C and D follow.
  static constexpr uint32_t kReduceInComputeType = 2;
  static constexpr uint32_t kReduceInAnyWay = 7;

  /// Prefers the copy that the host has loaded. Gives null if there is none at all.
  static const BlasApi* get();

  Status (*create)(void** handle);
  const char* (*status_string)(Status status);
  Status (*create_operation)(void** operation, int compute_type, int scale_type);
  Status (*create_layout)(void** layout, int type, uint64_t rows, uint64_t columns, int64_t pitch);
  Status (*create_preference)(void** preference);
  SetAttribute set_operation;
  SetAttribute set_layout;
  SetAttribute set_preference;
  Destroy destroy_operation;
  Destroy destroy_layout;
  Destroy destroy_preference;
  Status (*choose)(void* handle, void* operation, void* a, void* b, void* c, void* d,
                   void* preference, int wanted, Choice* choices, int* found);
  Status (*matmul)(void* handle, void* operation, const void* alpha, const void* a, void* a_layout,
                   const void* b, void* b_layout, const void* beta, const void* c, void* c_layout,
                   void* d, void* d_layout, const void* algorithm, void* workspace,
                   size_t workspace_bytes, void* stream);
};

}  // namespace tilefuse::runtime
