#pragma once

#include <string>
#include <vector>

#include "runtime/kernel.h"

namespace tilefuse::cuda {

struct Request {
  std::string ttir;
  int device = 0;
  int num_warps = 4;
  int num_stages = 1;
  /// Whether a multiply and an add may become one fused multiply-add.
  bool contract = false;

  /// Such as 90 for sm_90, which needs no GPU. If it is 0, the device is asked.
  int architecture = 0;

  // What a user's kernel may ask for.
  int num_ctas = 1;
  int max_registers = 0;  ///< Per thread. 0 sets no limit.
  bool cooperative = false;
  /// Whether libdevice's functions take denormals for zero, as they do in eager Triton.
  bool flush_denormals = false;
  std::string other_options = {};  ///< A JSON object of Triton's launch options, or empty.
  /// Whether a kernel that does not fit the GPU gives code with a `refusal`, and no error.
  bool may_fail = false;
};

/// Turns TTIR into cubins. That is Triton's job, so the Python layer implements this.
class Compiler {
 public:
  virtual ~Compiler() = default;

  /// One result per request. The requests are compiled side by side.
  virtual std::vector<runtime::CudaCode> compile(const std::vector<Request>& requests) = 0;
};

}  // namespace tilefuse::cuda
