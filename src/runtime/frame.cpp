#include "runtime/frame.h"

#include "runtime/huge_pages.h"
#include "support/overloaded.h"

namespace tilefuse::runtime {
namespace {

int64_t bytes_spanned(const Layout& layout) {
  int64_t last = 0;
  for (size_t axis = 0; axis < layout.sizes.size(); ++axis) {
    if (layout.sizes[axis] == 0) return 0;
    last += (layout.sizes[axis] - 1) * layout.strides[axis];
  }
  return (last + 1) * size_of(layout.dtype);
}

}  // namespace

Frame::Frame(const Program& program, const ProgramFacts& facts, Host& host, ArenaPool& pool)
    : program_(program),
      facts_(facts),
      host_(host),
      pool_(pool),
      values_(facts.initial_values),
      known_(facts.is_constant),
      memory_(program.buffers.size()),
      objects_(program.object_count) {}

Frame::~Frame() {
  if (cpu_arena_) pool_.give_back(std::move(*cpu_arena_));
}

Layout Frame::layout_of(DType dtype, std::span<const Slot> sizes, std::span<const Slot> strides) {
  const size_t rank = sizes.size();
  extents_.resize(2 * rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    extents_[axis] = values_[sizes[axis]];
    extents_[rank + axis] = values_[strides[axis]];
  }
  const Layout layout{dtype, {extents_.data(), rank}, {extents_.data() + rank, rank}};
  for (const int64_t size : layout.sizes) {
    if (size < 0) fail(ErrorKind::Runtime, "a tensor cannot have sizes [", join(layout.sizes), "]");
  }
  return layout;
}

Frame::Memory Frame::memory_of(Tensor tensor) {
  std::byte* data = host_.describe(tensor).data;
  return {std::move(tensor), data};
}

Tensor Frame::view(const TensorRef& ref) {
  const Memory& memory = memory_[ref.buffer];
  TF_CHECK(memory.tensor, "buffer ", ref.buffer, " has no memory");
  if (facts_.buffers[ref.buffer].library_state) return memory.tensor.borrow();
  return host_.view(memory.tensor, memory.offset + values_[ref.offset] * size_of(ref.dtype),
                    layout_of(ref.dtype, ref.sizes, ref.strides));
}

Value Frame::read(const Operand& operand) {
  return std::visit(Overloaded{
                        [](std::monostate) -> Value { return {}; },
                        [&](BufferRef ref) -> Value {
                          TF_CHECK(memory_[ref.buffer].tensor, "buffer ", ref.buffer,
                                   " has no memory");
                          return memory_[ref.buffer].tensor.borrow();
                        },
                        [&](const TensorRef& ref) -> Value { return view(ref); },
                        [&](ObjectRef ref) -> Value { return objects_.at(ref.index).borrow(); },
                        [&](ScalarRef ref) -> Value {
                          const int64_t value = values_[ref.slot];
                          if (ref.type == ScalarRef::Type::Real) return sym::real_value(value);
                          if (ref.type == ScalarRef::Type::Bool) return value != 0;
                          return value;
                        },
                    },
                    operand);
}

Value Frame::take(const Operand& operand) {
  if (const auto* ref = std::get_if<BufferRef>(&operand)) {
    TF_CHECK(memory_[ref->buffer].tensor, "buffer ", ref->buffer, " has no memory");
    return memory_[ref->buffer].tensor.hand_over();
  }
  if (const auto* ref = std::get_if<TensorRef>(&operand);
      ref != nullptr && facts_.buffers[ref->buffer].library_state) {
    return take(BufferRef{ref->buffer});
  }
  if (const auto* ref = std::get_if<ObjectRef>(&operand)) {
    return objects_.at(ref->index).hand_over();
  }
  return read(operand);
}

void Frame::open_workspace(std::shared_ptr<const WorkspacePlan> plan, const Tensor* given) {
  plan_ = std::move(plan);
  for (const auto& [device, bytes] : plan_->arenas) {
    if (device.is_cpu()) {
      cpu_arena_ = pool_.take(bytes);
      arenas_.push_back({cpu_arena_->tensor.borrow(), cpu_arena_->data});
    } else if (given != nullptr && host_.describe(*given).device == device) {
      arenas_.push_back(memory_of(given->borrow()));
    } else {
      arenas_.push_back(memory_of(host_.allocate_bytes(device, bytes)));
    }
  }
}

Tensor Frame::allocate_tensor(const Buffer& buffer) {
  const Layout layout = layout_of(buffer.dtype, buffer.sizes, buffer.strides);
  const int64_t bytes = values_[buffer.bytes];
  if (bytes <= bytes_spanned(layout)) return host_.allocate(buffer.device, layout);
  return host_.view(host_.allocate_bytes(buffer.device, bytes), 0, layout);
}

void Frame::allocate(BufferId id) {
  const auto [index, offset] = plan_->places[id];
  if (offset != WorkspacePlan::kApart) {
    const Memory& arena = arenas_[index];
    memory_[id] = {arena.tensor.borrow(), arena.data + offset, offset};
    return;
  }
  const Buffer& buffer = program_.buffers[id];
  TF_CHECK(known_[buffer.bytes], "the size of buffer ", id, " is not known at its first step");
  memory_[id] = memory_of(allocate_tensor(buffer));
  // A large tensor is usually fresh from the system, and its page faults can cost more than its
  // kernel.
  if (buffer.device.is_cpu()) prefer_huge_pages(memory_[id].data, values_[buffer.bytes]);
}

std::byte* Frame::scratch(Device device, int64_t bytes) {
  stream(device);
  if (bytes > scratch_bytes_) {
    scratch_ = memory_of(host_.allocate_bytes(device, bytes));
    scratch_bytes_ = bytes;
  }
  return scratch_.data;
}

CudaStream& Frame::open_stream(Device device) {
  leave_device();
  CudaStream& opened = stream_.emplace(CudaDevice::get(device.index), host_.stream(device));
  is_captured_by_caller_ = opened.handle() != recording_stream_ && opened.capturing();
  return opened;
}

void Frame::leave_device() {
  stream_.reset();
  scratch_ = {};
  scratch_bytes_ = 0;
}

void Frame::refresh(BufferId id) { memory_[id].data = host_.describe(memory_[id].tensor).data; }

}  // namespace tilefuse::runtime
