#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "runtime/arena_pool.h"
#include "runtime/cuda/stream.h"
#include "runtime/facts.h"
#include "runtime/host.h"
#include "runtime/workspace.h"

namespace tilefuse::runtime {

/// The state of one call: the values of the tape, and the memory of the buffers that are alive.
class Frame {
 public:
  /// Reused from launch to launch, so that none allocates.
  struct LaunchScratch {
    std::vector<int64_t> arguments;
    VariantKey key;
    std::vector<uint64_t> words;
    std::vector<void*> pointers;
    std::vector<int64_t> memo_key;
  };

  Frame(const Program& program, const ProgramFacts& facts, Host& host, ArenaPool& pool);
  ~Frame();
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  const Program& program() const { return program_; }
  Host& host() const { return host_; }
  LaunchScratch& launch_scratch() { return launch_scratch_; }

  // Taking values in (frame_binding.cpp). Each checks them against the Program, and consumes them.
  void bind_inputs(std::span<Value> inputs, std::span<const Value> constants, bool conforms);
  void bind_results(const Step& step, std::span<const Binding> bindings, std::span<Value> results);
  void bind_symbol(const Step& step, Slot slot, int64_t value);

  // Reading.
  int64_t operator[](Slot slot) const { return values_[slot]; }
  std::span<const int64_t> values() const { return values_; }
  std::byte* address(BufferId id) const { return memory_[id].data; }
  std::byte* address(const TensorRef& ref) const {
    return address(ref.buffer) + values_[ref.offset] * size_of(ref.dtype);
  }
  Tensor view(const TensorRef& ref);
  /// A buffer's own tensor and an object are borrowed from the frame.
  Value read(const Operand& operand);
  /// As `read`, but the result outlives the frame. The first of equal operands is the owner.
  Value take(const Operand& operand);

  // Memory.
  /// If there is a `given` tensor, it is the arena on its device.
  void open_workspace(std::shared_ptr<const WorkspacePlan> plan, const Tensor* given = nullptr);
  void allocate(BufferId id);
  void release(BufferId id) { memory_[id] = {}; }
  /// At least `bytes` on the device, for one step's own use.
  std::byte* scratch(Device device, int64_t bytes);

  /// The host's current stream. It is valid until another device's is asked for.
  CudaStream& stream(Device device) {
    return stream_ && stream_->index() == device.index ? *stream_ : open_stream(device);
  }
  /// Whether that stream is being recorded into a CUDA graph other than the runtime's own.
  bool is_captured_by_caller() const { return is_captured_by_caller_; }
  /// Says that the runtime records its own graphs from this stream.
  void record_from(void* stream) { recording_stream_ = stream; }
  /// Lets host code run that may change the thread's device and stream.
  void leave_device();
  /// Reads a buffer's address again, after a fallback that may have moved it.
  void refresh(BufferId id);

 private:
  class Binder;

  struct Memory {
    Tensor tensor;
    std::byte* data = nullptr;
    int64_t offset = 0;  ///< Of `data` in `tensor`, which may be an arena.
  };

  /// Valid until the next call.
  Layout layout_of(DType dtype, std::span<const Slot> sizes, std::span<const Slot> strides);
  Memory memory_of(Tensor tensor);
  Tensor allocate_tensor(const Buffer& buffer);
  CudaStream& open_stream(Device device);

  const Program& program_;
  const ProgramFacts& facts_;
  Host& host_;
  ArenaPool& pool_;

  std::vector<int64_t> values_;
  std::vector<uint8_t> known_;
  std::vector<Memory> memory_;
  std::vector<Object> objects_;

  std::shared_ptr<const WorkspacePlan> plan_;
  std::vector<Memory> arenas_;
  std::optional<ArenaPool::Arena> cpu_arena_;

  std::optional<CudaStream> stream_;
  std::optional<void*> recording_stream_;
  bool is_captured_by_caller_ = false;
  Memory scratch_;
  int64_t scratch_bytes_ = 0;

  std::vector<int64_t> extents_;
  LaunchScratch launch_scratch_;
};

}  // namespace tilefuse::runtime
