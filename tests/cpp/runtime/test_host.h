#pragma once

#include <atomic>
#include <functional>
#include <limits>
#include <vector>

#include "runtime/executable.h"

namespace tilefuse::runtime::testing {

using Sizes = std::vector<int64_t>;

/// A host of plain CPU memory that counts what it is asked for.
class TestHost final : public Host {
 public:
  using Library = std::function<std::vector<Value>(const LibraryCall&, std::span<LibraryArgument>)>;

  /// `values` are the elements in memory order. Without `strides` it is contiguous.
  Tensor floats(const Sizes& sizes, const std::vector<float>& values, Sizes strides = {});
  /// The elements in logical order.
  std::vector<float> read(const Tensor& tensor);
  std::vector<float> read(const Value& value) { return read(std::get<Tensor>(value)); }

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
                                  std::span<LibraryArgument> arguments) override {
    return library(call, arguments);
  }

  Library library;
  std::atomic<int> allocations = 0;
  int most_allocations = std::numeric_limits<int>::max();  ///< Any more fail.
  std::atomic<int64_t> live_bytes = 0;

 private:
  CallingThread threads_;
};

class TestFallbacks final : public Fallbacks {
 public:
  using Function = std::function<std::vector<Value>(int id, std::span<Value> operands)>;

  explicit TestFallbacks(Function function) : function_(std::move(function)) {}
  std::vector<Value> run(const Fallback& fallback, std::span<Value> operands) override {
    return function_(fallback.id, operands);
  }

 private:
  Function function_;
};

template <typename... Items>
std::vector<Value> values(Items&&... items) {
  std::vector<Value> list;
  (list.emplace_back(std::forward<Items>(items)), ...);
  return list;
}

}  // namespace tilefuse::runtime::testing
