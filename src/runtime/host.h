#pragma once

#include <cstddef>
#include <span>
#include <variant>
#include <vector>

#include "runtime/program.h"
#include "runtime/threads.h"
#include "runtime/value.h"

namespace tilefuse::runtime {

struct Layout {
  DType dtype = DType::F32;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
};

/// Its spans are valid as long as the tensor lives unchanged.
struct TensorInfo {
  std::byte* data = nullptr;  ///< The first element.
  Device device;
  Layout layout;
};

using LibraryArgument = std::variant<Value, std::vector<Value>>;

/// A host could not allocate.
class OutOfMemory : public UserError {
 public:
  explicit OutOfMemory(const std::string& message) : UserError(ErrorKind::Runtime, message) {}
};

/// All that the runtime needs from the framework that it runs under. Many threads use it at once.
class Host {
 public:
  virtual ~Host() = default;

  virtual Threads& threads() = 0;
  /// The calling thread's CUDA stream.
  virtual void* stream(Device device) = 0;

  /// Uninitialized, and aligned to 64 bytes on the CPU and 256 on a GPU. Once released, a GPU's
  /// memory may be reused by work that is queued later on the same stream.
  virtual Tensor allocate(Device device, const Layout& layout) = 0;
  /// A tensor that shares `base`'s memory, starting `offset` bytes after its first element.
  virtual Tensor view(const Tensor& base, int64_t offset, const Layout& layout) = 0;
  /// Throws a UserError for a tensor whose type, layout or device no Program can describe.
  virtual TensorInfo describe(const Tensor& tensor) = 0;

  virtual void copy(const Tensor& to, const Tensor& from) = 0;
  virtual void zero(const Tensor& tensor) = 0;
  /// As Matmul. `addend` may be null.
  virtual void matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& addend,
                      double alpha, double beta) = 0;
  /// Gives one value per result.
  virtual std::vector<Value> call_library(const LibraryCall& call,
                                          std::span<LibraryArgument> arguments) = 0;

  Tensor allocate_bytes(Device device, int64_t bytes) {
    const int64_t stride = 1;
    return allocate(device, {DType::U8, {&bytes, 1}, {&stride, 1}});
  }
};

/// Runs one Program's Fallback steps.
class Fallbacks {
 public:
  virtual ~Fallbacks() = default;

  /// Gives one value per result.
  virtual std::vector<Value> run(const Fallback& fallback, std::span<Value> operands) = 0;
};

}  // namespace tilefuse::runtime
