#include "package/host/plain_host.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "package/host/strided_copy.h"
#include "package/layout.h"
#include "runtime/brief_lock.h"
#include "runtime/cuda/blas.h"
#include "runtime/cuda/blas_api.h"

namespace tilefuse::package {

using runtime::Layout;
using runtime::Tensor;
using runtime::TensorInfo;

namespace {

thread_local void* current_stream = nullptr;

/// CUDA's one name for a stream that differs from thread to thread.
bool is_per_thread(void* stream) { return reinterpret_cast<uintptr_t>(stream) == 2; }

struct PlainTensor {
  std::shared_ptr<std::byte> memory;
  std::byte* data;
  Device device;
  DType dtype;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
};

const PlainTensor& unwrap(const Tensor& tensor) { return *static_cast<PlainTensor*>(tensor.get()); }

Tensor make_tensor(std::shared_ptr<std::byte> memory, std::byte* data, Device device,
                   const Layout& layout) {
  return Tensor(new PlainTensor{std::move(memory),
                                data,
                                device,
                                layout.dtype,
                                {layout.sizes.begin(), layout.sizes.end()},
                                {layout.strides.begin(), layout.strides.end()}},
                [](void* handle) { delete static_cast<PlainTensor*>(handle); });
}

std::shared_ptr<std::byte> allocate_on_cpu(int64_t bytes) {
  constexpr int64_t kAlignment = 64;
  void* data = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
  return {static_cast<std::byte*>(data), std::free};
}

bool is_dense(const Layout& layout) { return has_strides(layout, dense_strides(layout.sizes)); }

/// Each stream has memory of its own anyway, so a graph's pool is that of the stream it is
/// recorded from.
class SideStream final : public runtime::GraphPool {
 public:
  explicit SideStream(void* stream) : stream_(stream) {}

  void enter(const std::function<void()>& body) override {
    const PlainHost::OnStream on_stream(stream_);
    body();
  }

 private:
  void* stream_;
};

runtime::Gemm::Matrix matrix_of(const PlainTensor& tensor) {
  const size_t rank = tensor.strides.size();
  return {tensor.data, rank == 3 ? tensor.strides[0] : 0, tensor.strides[rank - 2],
          tensor.strides[rank - 1]};
}

}  // namespace

PlainHost::OnStream::OnStream(void* stream) : previous_(std::exchange(current_stream, stream)) {}
PlainHost::OnStream::~OnStream() { current_stream = previous_; }

PlainHost::PlainHost(int threads)
    : threads_(threads), lanes_([this](Device device, void* stream) {
        const std::lock_guard lock(mutex_);
        memory_for(device, stream).is_in_graphs = true;
        return std::make_shared<SideStream>(stream);
      }) {}

Tensor PlainHost::wrap(std::byte* data, Device device, const Layout& layout) {
  return make_tensor(nullptr, data, device, layout);
}

runtime::Lanes* PlainHost::lanes() { return is_per_thread(current_stream) ? nullptr : &lanes_; }

void* PlainHost::stream(Device /*device*/) { return current_stream; }

runtime::CudaStream PlainHost::open_stream(Device device) {
  return {runtime::CudaDevice::get(device.index), stream(device)};
}

PlainHost::StreamMemory& PlainHost::memory_for(Device device, void* stream) {
  const auto thread = is_per_thread(stream) ? std::this_thread::get_id() : std::thread::id();
  runtime::CudaDevice& gpu = runtime::CudaDevice::get(device.index);
  StreamMemory& memory = gpu_memory_[{device.index, stream, thread}];
  if (!memory.blocks) memory.blocks = std::make_shared<GpuMemory>(gpu);
  return memory;
}

std::shared_ptr<std::byte> PlainHost::allocate_on_gpu(Device device, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const StreamMemory& own = memory_for(device, current_stream);
  if (auto block = own.blocks->allocate(bytes); block || own.is_in_graphs) return block;
  for (const auto& [key, memory] : gpu_memory_) {
    if (!memory.is_in_graphs) memory.blocks->trim();
  }
  return own.blocks->allocate(bytes);
}

Tensor PlainHost::allocate(Device device, const Layout& layout) {
  std::shared_ptr<std::byte> memory;
  if (const auto extent = extent_of(layout); extent && extent->begin == 0) {
    memory = device.is_cpu() ? allocate_on_cpu(extent->end) : allocate_on_gpu(device, extent->end);
  }
  if (!memory) {
    throw runtime::OutOfMemory(
        cat("out of memory for ", layout.dtype, '[', join(layout.sizes), "] on ", device));
  }
  std::byte* data = memory.get();
  return make_tensor(std::move(memory), data, device, layout);
}

Tensor PlainHost::view(const Tensor& base, int64_t offset, const Layout& layout) {
  const PlainTensor& tensor = unwrap(base);
  return make_tensor(tensor.memory, tensor.data + offset, tensor.device, layout);
}

TensorInfo PlainHost::describe(const Tensor& tensor) {
  const PlainTensor& plain = unwrap(tensor);
  return {plain.data, plain.device, {plain.dtype, plain.sizes, plain.strides}};
}

Tensor PlainHost::dense_copy(const Tensor& tensor) {
  return copy_to(unwrap(tensor).device, tensor);
}

Tensor PlainHost::copy_to(Device device, const Tensor& tensor) {
  const PlainTensor& source = unwrap(tensor);
  Tensor result = allocate(device, {source.dtype, source.sizes, dense_strides(source.sizes)});
  copy(result, tensor);
  return result;
}

void PlainHost::copy(const Tensor& to, const Tensor& from) {
  const TensorInfo target = describe(to);
  const TensorInfo source = describe(from);
  TF_CHECK(std::ranges::equal(target.layout.sizes, source.layout.sizes));
  if (target.device.is_cpu() && source.device.is_cpu()) return copy_on_cpu(target, source);

  if (target.device != source.device) {
    if (!is_dense(source.layout)) return copy(to, dense_copy(from));
    if (!is_dense(target.layout)) return copy(to, copy_to(target.device, from));
  }
  runtime::CudaStream stream = open_stream(source.device.is_cpu() ? target.device : source.device);
  copy_on_gpu(target, source, stream);
  if (target.device != source.device) stream.synchronize();
}

void PlainHost::zero(const Tensor& tensor) {
  const PlainTensor& target = unwrap(tensor);
  alignas(8) std::array<std::byte, 8> zeros{};
  const Tensor element = copy_to(target.device, wrap(zeros.data(), {}, {target.dtype, {}, {}}));
  copy(tensor,
       view(element, 0, {target.dtype, target.sizes, std::vector<int64_t>(target.sizes.size())}));
}

// The runtime asks for this only when cuBLASLt did not take the matmul as it stood.
void PlainHost::matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& addend,
                       double alpha, double beta) {
  const PlainTensor& result = unwrap(out);
  TF_CHECK(!result.device.is_cpu(), "a package carries its own matmuls for the CPU");
  if (runtime::BlasApi::get() == nullptr) {
    fail(ErrorKind::Unsupported,
         "the package needs cuBLASLt (libcublasLt.so.13 or .12), which cannot be found");
  }
  const size_t rank = result.sizes.size();
  const Tensor left = dense_copy(a);
  const Tensor right = dense_copy(b);
  runtime::Gemm gemm{.dtype = result.dtype,
                     .batch = rank == 3 ? result.sizes[0] : 1,
                     .rows = result.sizes[rank - 2],
                     .columns = result.sizes[rank - 1],
                     .depth = unwrap(a).sizes[rank - 1],
                     .a = matrix_of(unwrap(left)),
                     .b = matrix_of(unwrap(right)),
                     .out = matrix_of(result),
                     .alpha = alpha,
                     .beta = beta};
  if (addend) {
    copy(out, addend);
    gemm.addend = gemm.out;
  }
  Tensor workspace;
  const auto scratch = [&](int64_t bytes) {
    workspace = allocate_bytes(result.device, bytes);
    return unwrap(workspace).data;
  };
  const runtime::CudaStream stream = open_stream(result.device);
  if (!stream.device().blas().run(gemm, {}, stream.handle(), scratch)) {
    fail(ErrorKind::Unsupported, "cuBLASLt cannot multiply ", result.dtype, '[',
         join(unwrap(a).sizes), "] by [", join(unwrap(b).sizes), "]");
  }
}

// These are the calls that `stands_alone` admits. Each gives a tensor like its first argument.
std::vector<runtime::Value> PlainHost::call_library(const runtime::LibraryCall& call,
                                                    std::span<runtime::LibraryArgument> arguments) {
  const auto tensor_at = [&](int position) -> const Tensor& {
    return std::get<Tensor>(std::get<runtime::Value>(arguments[position]));
  };
  const TensorInfo model = describe(tensor_at(0));
  Tensor result = allocate(model.device, model.layout);
  if (call.op == "aten::copy") {
    copy(result, tensor_at(1));
  } else {
    std::array<uint64_t, 2> seed{};
    {
      const runtime::BriefLock lock(&random_);
      for (uint64_t& word : seed) word = random_() >> 1;
    }
    const int64_t size = std::ssize(seed);
    const int64_t stride = 1;
    copy(result, wrap(reinterpret_cast<std::byte*>(seed.data()), {},
                      {DType::I64, {&size, 1}, {&stride, 1}}));
  }
  std::vector<runtime::Value> results;
  results.emplace_back(std::move(result));
  return results;
}

}  // namespace tilefuse::package
