#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runtime/host.h"
#include "runtime/torch/shim.h"
#include "runtime/torch/threads.h"

namespace tilefuse::runtime {

/// PyTorch as the host, through its stable C shim. It needs no Python.
class TorchHost final : public Host {
 public:
  /// Keeps autograd from recording this thread's ops while it lives.
  class NoGrad {
   public:
    explicit NoGrad(const TorchHost& host) : shim_(host.shim_), enabled_(shim_.grad_mode()) {
      if (enabled_) shim_.set_grad_mode(false);
    }
    ~NoGrad() {
      if (enabled_) shim_.set_grad_mode(true);
    }
    NoGrad(const NoGrad&) = delete;
    NoGrad& operator=(const NoGrad&) = delete;

   private:
    const TorchShim& shim_;
    bool enabled_;
  };

  /// Repeats a library call that failed, and gives the text of its error. Before PyTorch 2.13,
  /// the shim only prints that.
  using Diagnosis = std::function<std::string(const LibraryCall&, std::span<LibraryArgument>)>;

  explicit TorchHost(Diagnosis diagnosis = {});

  static Tensor own(void* handle) { return Tensor(handle, TorchShim::release); }
  /// An owning reference to the same tensor.
  Tensor share(const Tensor& tensor);
  /// A CPU tensor of memory that it does not own.
  Tensor wrap(std::byte* data, const Layout& layout);

  Threads& threads() override { return threads_; }
  void* stream(Device device) override;
  Tensor allocate(Device device, const Layout& layout) override;
  Tensor view(const Tensor& base, int64_t offset, const Layout& layout) override;
  TensorInfo describe(const Tensor& tensor) override;
  void copy(const Tensor& to, const Tensor& from) override;
  void zero(const Tensor& tensor) override;
  void matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& addend,
              double alpha, double beta) override;
  std::vector<Value> call_library(const LibraryCall& call,
                                  std::span<LibraryArgument> arguments) override;

 private:
  void check(TorchShim::Status status, std::string_view what) const;
  void check(TorchShim::Status status, const LibraryCall& call,
             std::span<LibraryArgument> arguments) const;
  int32_t code_of(DType dtype) const { return shim_.dtypes[static_cast<int>(dtype)]; }
  std::vector<Value> call_attention(const LibraryCall& call, std::span<LibraryArgument> arguments);
  TorchShim::Word box(const Value& value);
  TorchShim::Word box(const LibraryArgument& argument, bool optional);

  TorchShim shim_;
  TorchThreads threads_;
  Diagnosis diagnosis_;
  std::vector<std::optional<DType>> dtype_by_code_;
};

}  // namespace tilefuse::runtime
