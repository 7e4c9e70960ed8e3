#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "support/error.h"

namespace tilefuse::runtime {

/// Machine code for the CPU: a relocatable ELF object, and what is needed to launch it.
struct CpuCode {
  struct Failure {
    ErrorKind kind = ErrorKind::Runtime;
    std::string message;
  };

  std::string object;
  std::vector<Failure> failures;  ///< What the code can report, by number.
};

/// A cubin from Triton, and what is needed to launch it.
struct CudaCode {
  /// How the code expects a tensor descriptor to be encoded, in the driver's numbers.
  struct TensorMapType {
    int element_type = 0;
    int element_bytes = 0;
    int swizzle = 0;
    bool is_packed = false;  ///< Whether each byte holds two elements.
    std::vector<int> block;
  };

  std::string cubin;
  std::string entry;
  int num_warps = 4;
  int shared_bytes = 0;
  int num_ctas = 1;           ///< How many blocks, as one cluster, run each program.
  int64_t scratch_bytes = 0;  ///< Global memory that each block needs for itself.
  bool cooperative = false;   ///< Whether all programs must be resident at once.
  std::vector<TensorMapType> tensor_maps = {};  ///< One per parameter of type TensorMap.
  std::string refusal = {};                     ///< If there is no cubin, why not.
  int registers = 0;                            ///< Per thread.
  int spills = 0;                               ///< Bytes of local memory per thread.
  /// Whether it waits for earlier work by itself, so that it may be launched before that ends.
  bool starts_early = false;
};

/// How a kernel receives one argument. A TensorMap describes the tensor that its argument points
/// to, whose sizes and strides are the parameters that follow.
enum class ParamType : uint8_t { Pointer, I1, I8, I16, I32, I64, F16, BF16, F32, F64, TensorMap };

struct Param {
  int argument = 0;  ///< Which of the launch's arguments. Some are compiled in, and not passed.
  ParamType type = ParamType::Pointer;
  bool pads_with_nan = false;  ///< This and the next are for a TensorMap.
  bool rounds_to_tf32 = false;
};

struct Kernel {
  std::vector<Param> params;
  std::variant<CpuCode, CudaCode> code;
};

}  // namespace tilefuse::runtime
