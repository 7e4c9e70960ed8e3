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
  std::string cubin;
  std::string entry;
  int num_warps = 4;
  int shared_bytes = 0;
  int num_ctas = 1;           ///< How many blocks, as one cluster, run each program.
  int64_t scratch_bytes = 0;  ///< Global memory that each block needs for itself.
  bool cooperative = false;   ///< Whether all programs must be resident at once.
};

/// How a kernel receives one argument.
enum class ParamType : uint8_t { Pointer, I1, I8, I16, I32, I64, F16, BF16, F32, F64 };

struct Param {
  int argument = 0;  ///< Which of the launch's arguments. Some are compiled in, and not passed.
  ParamType type = ParamType::Pointer;
};

struct Kernel {
  std::vector<Param> params;
  std::variant<CpuCode, CudaCode> code;
};

}  // namespace tilefuse::runtime
