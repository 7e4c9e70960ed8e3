#pragma once

#include <nanobind/nanobind.h>

#include "runtime/arena_pool.h"
#include "runtime/precision.h"
#include "runtime/replay/lane.h"
#include "runtime/torch/host.h"

namespace tilefuse::bindings {

/// The process's PyTorch: the runtime's host, and the way between its tensors and Python's.
/// Everything here but `host`, `arenas` and `lanes` needs the GIL.
class TorchBridge {
 public:
  /// Imports PyTorch on first use.
  static TorchBridge& get();

  runtime::TorchHost& host() { return host_; }
  runtime::ArenaPool& arenas() { return arenas_; }
  runtime::Lanes& lanes() { return lanes_; }

  bool is_tensor(nanobind::handle object) const;
  /// It is valid as long as `tensor` lives.
  runtime::Tensor borrow(nanobind::handle tensor) const;
  /// As `borrow`, but a tensor that is lazily negated, or lazily all zeros, is copied into memory.
  runtime::Tensor borrow_elements(nanobind::handle tensor);
  nanobind::object wrap(const runtime::Tensor& tensor) const;
  nanobind::list wrap(std::span<const runtime::Value> values) const;

  /// Turns autocast off for this thread. Gives None, or what `resume_autocast` needs.
  nanobind::object suspend_autocast() const;
  static void resume_autocast(nanobind::handle suspended);
  runtime::MatmulPrecision matmul_precision() const;
  int64_t library_settings() const;
  bool is_profiling() const;

 private:
  explicit TorchBridge(const nanobind::module_& settings);
  std::string diagnose(const runtime::LibraryCall& call,
                       std::span<runtime::LibraryArgument> arguments);

  runtime::TorchHost host_;
  runtime::ArenaPool arenas_;
  runtime::Lanes lanes_;
  nanobind::object tensor_type_;
  nanobind::object in_memory_;
  nanobind::object autocast_is_on_;
  nanobind::object suspend_autocast_;
  nanobind::object matmul_precision_;
  nanobind::object library_settings_;
  nanobind::object profiler_state_;
  nanobind::object profiler_flag_;

  int32_t (*from_python_)(void* object, void** tensor) = nullptr;
  int32_t (*to_python_)(void* tensor, void* type, void** object) = nullptr;
  PyObject* (*wrap_variable_)(void* tensor) = nullptr;
  bool (*is_negated_)(void* tensor) = nullptr;
  bool (*is_zeros_)(void* tensor) = nullptr;
  bool handle_is_inline_ = false;
};

}  // namespace tilefuse::bindings
