#include "runtime/test_host.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace tilefuse::runtime::testing {
namespace {

struct TestTensor {
  std::shared_ptr<void> storage;
  std::byte* data;
  DType dtype;
  Sizes sizes;
  Sizes strides;
};

TestTensor& unwrap(const Tensor& tensor) { return *static_cast<TestTensor*>(tensor.get()); }

Tensor wrap(std::shared_ptr<void> storage, std::byte* data, const Layout& layout) {
  return Tensor(new TestTensor{std::move(storage), data, layout.dtype,
                               Sizes(layout.sizes.begin(), layout.sizes.end()),
                               Sizes(layout.strides.begin(), layout.strides.end())},
                [](void* handle) { delete static_cast<TestTensor*>(handle); });
}

/// The address of each element, in logical order.
std::vector<float*> elements(const Tensor& handle) {
  const TestTensor& tensor = unwrap(handle);
  TF_CHECK(tensor.dtype == DType::F32);
  std::vector<float*> addresses{reinterpret_cast<float*>(tensor.data)};
  for (size_t axis = 0; axis < tensor.sizes.size(); ++axis) {
    std::vector<float*> inner;
    for (float* outer : addresses) {
      for (int64_t i = 0; i < tensor.sizes[axis]; ++i) {
        inner.push_back(outer + i * tensor.strides[axis]);
      }
    }
    addresses = std::move(inner);
  }
  return addresses;
}

}  // namespace

Tensor TestHost::floats(const Sizes& sizes, const std::vector<float>& values, Sizes strides) {
  if (strides.empty()) {
    strides.resize(sizes.size(), 1);
    for (size_t axis = sizes.size(); axis > 1; --axis) {
      strides[axis - 2] = strides[axis - 1] * sizes[axis - 1];
    }
  }
  Tensor tensor = allocate(Device{}, {DType::F32, sizes, strides});
  std::ranges::copy(values, reinterpret_cast<float*>(unwrap(tensor).data));
  return tensor;
}

std::vector<float> TestHost::read(const Tensor& tensor) {
  std::vector<float> values;
  for (const float* element : elements(tensor)) values.push_back(*element);
  return values;
}

void* TestHost::stream(Device device) { TF_FAIL("the test host has no ", device); }

Tensor TestHost::allocate(Device /*device*/, const Layout& layout) {
  if (allocations >= most_allocations) throw OutOfMemory("the test host has no more memory");
  int64_t last = 0;
  for (size_t axis = 0; axis < layout.sizes.size(); ++axis) {
    last += std::max<int64_t>(layout.sizes[axis] - 1, 0) * layout.strides[axis];
  }
  const int64_t bytes = (last + 1) * size_of(layout.dtype);
  void* memory = nullptr;
  TF_CHECK(posix_memalign(&memory, 64, bytes) == 0);
  std::memset(memory, 0xff, bytes);  // NaNs, which show where nothing was written.
  ++allocations;
  live_bytes += bytes;
  const auto release = [this, bytes](void* freed) {
    live_bytes -= bytes;
    std::free(freed);
  };
  return wrap({memory, release}, static_cast<std::byte*>(memory), layout);
}

Tensor TestHost::view(const Tensor& base, int64_t offset, const Layout& layout) {
  return wrap(unwrap(base).storage, unwrap(base).data + offset, layout);
}

TensorInfo TestHost::describe(const Tensor& handle) {
  const TestTensor& tensor = unwrap(handle);
  return {tensor.data, Device{}, {tensor.dtype, tensor.sizes, tensor.strides}};
}

void TestHost::copy(const Tensor& to, const Tensor& from) {
  TF_CHECK(unwrap(to).sizes == unwrap(from).sizes);
  const std::vector<float> source = read(from);
  size_t next = 0;
  for (float* element : elements(to)) *element = source[next++];
}

void TestHost::zero(const Tensor& tensor) {
  for (float* element : elements(tensor)) *element = 0;
}

void TestHost::matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& addend,
                      double alpha, double beta) {
  const int64_t columns = unwrap(out).sizes.at(1);
  const int64_t depth = unwrap(a).sizes.at(1);
  const std::vector<float> left = read(a);
  const std::vector<float> right = read(b);
  const std::vector<float> added = addend ? read(addend) : std::vector<float>();
  const std::vector<float*> results = elements(out);
  for (int64_t i = 0; i < results.size(); ++i) {
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      sum += left[i / columns * depth + k] * right[k * columns + i % columns];
    }
    *results[i] = static_cast<float>(alpha * sum + (addend ? beta * added[i] : 0));
  }
}

}  // namespace tilefuse::runtime::testing
