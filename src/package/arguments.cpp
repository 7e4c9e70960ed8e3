#include "package/arguments.h"

#include <algorithm>

#include "package/layout.h"
#include "runtime/scalar.h"

namespace tilefuse::package {
namespace {

using runtime::Tensor;
using runtime::TensorInfo;
using runtime::Value;

template <typename... Parts>
[[noreturn]] void reject(const Port& port, const Parts&... parts) {
  fail(ErrorKind::Value, "the input '", port.name, "' ", parts...);
}

TensorInfo describe(runtime::Host& host, const Port& port, const Value& value) {
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr) reject(port, "must be ", port.number ? "an integer" : "a tensor");
  TensorInfo info;
  try {
    info = host.describe(*tensor);
  } catch (const UserError& error) {
    reject(port, "is not usable: ", error.what());
  }
  const auto extent = extent_of(info.layout);
  if (!extent) reject(port, "has impossible sizes or strides: [", join(info.layout.sizes), "]");
  if (info.data == nullptr && extent->end > 0) reject(port, "has no memory");
  return info;
}

bool overlap(const TensorInfo& a, const TensorInfo& b) {
  const Extent first = *extent_of(a.layout);
  const Extent second = *extent_of(b.layout);
  const auto distance = static_cast<int64_t>(reinterpret_cast<uintptr_t>(b.data) -
                                             reinterpret_cast<uintptr_t>(a.data));
  return a.device == b.device && first.end > 0 && second.end > 0 &&
         distance < first.end - second.begin && distance > first.begin - second.end;
}

/// False only if no two of its elements share memory.
bool may_overlap_itself(const runtime::Layout& layout) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < layout.sizes.size(); ++axis) {
    if (layout.sizes[axis] == 0) return false;
    if (layout.sizes[axis] > 1)
      axes.emplace_back(std::abs(layout.strides[axis]), layout.sizes[axis]);
  }
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

}  // namespace

Arguments::Arguments(const Manifest& manifest, std::span<const Value> inputs, runtime::Host& host,
                     Device gpu)
    : manifest_(manifest), inputs_(inputs), host_(host), sizes_(manifest.sizes.size()) {
  if (inputs.size() != manifest.inputs.size()) {
    fail(ErrorKind::Value, "the package takes ", manifest.inputs.size(), " inputs, but got ",
         inputs.size());
  }
  taken_.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = manifest.inputs[i];
    port.number ? take_number(port, inputs[i])
                : take_tensor(port, inputs[i], port.on_gpu ? gpu : Device{});
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (manifest.inputs[i].is_written) check_written(i);
  }
}

std::optional<std::string> Arguments::take_length(const Port& port, const Axis& axis,
                                                  int64_t length) {
  if (!axis.formula.empty()) return std::nullopt;
  if (!axis.size) return length == axis.offset ? std::nullopt : std::optional<std::string>("");
  const Size& size = manifest_.sizes[*axis.size];
  int64_t scaled = 0;
  if (__builtin_sub_overflow(length, axis.offset, &scaled) || scaled % axis.scale != 0) {
    return cat(": no whole ", size.name, " gives ", length);
  }
  const int64_t value = scaled / axis.scale;
  KnownSize& known = sizes_[*axis.size];
  if (known.source != nullptr && known.value != value) {
    return cat(": ", size.name, " is ", known.value, " in '", known.source->name, "'");
  }
  if (value < size.least) return cat(": ", size.name, " must be at least ", size.least);
  if (value > size.most) return cat(": ", size.name, " must be at most ", size.most);
  if (known.source == nullptr) known = {value, &port};
  return std::nullopt;
}

void Arguments::take_number(const Port& port, const Value& value) {
  int64_t number = 0;
  if (const auto* given = std::get_if<int64_t>(&value)) {
    number = *given;
  } else {
    const auto [data, device, layout] = describe(host_, port, value);
    if (layout.dtype != DType::I64 || !layout.sizes.empty() || !device.is_cpu()) {
      reject(port, "must be an integer, or an int64 tensor of rank 0 on the CPU");
    }
    number = runtime::decode_element(DType::I64, data);
  }
  if (const auto problem = take_length(port, *port.number, number)) {
    reject(port, "is ", number, ", but the package takes ", text_of(*port.number, manifest_),
           *problem);
  }
  taken_.emplace_back(number);
}

void Arguments::take_tensor(const Port& port, const Value& value, Device device) {
  const auto [data, given_device, layout] = describe(host_, port, value);
  if (given_device != device) reject(port, "is on ", given_device, ", but must be on ", device);
  if (layout.dtype != port.dtype) {
    reject(port, "has dtype ", layout.dtype, ", but the package takes ", type_of(port, manifest_));
  }
  std::optional<std::string> problem;
  if (layout.sizes.size() != port.axes.size()) {
    problem = cat(", of rank ", port.axes.size());
  }
  for (size_t axis = 0; axis < port.axes.size() && !problem; ++axis) {
    problem = take_length(port, port.axes[axis], layout.sizes[axis]);
  }
  if (problem) {
    reject(port, "has sizes [", join(layout.sizes), "], but the package takes ",
           type_of(port, manifest_), *problem);
  }

  const auto& tensor = std::get<Tensor>(value);
  const std::vector<int64_t> strides = dense_strides(layout.sizes, port.order);
  const int64_t alignment = device.is_cpu() ? size_of(port.dtype) : kGpuInputAlignment;
  if (has_strides(layout, strides) && reinterpret_cast<uintptr_t>(data) % alignment == 0) {
    taken_.emplace_back(tensor.borrow());
    return;
  }
  Tensor copy = host_.allocate(device, {port.dtype, layout.sizes, strides});
  host_.copy(copy, tensor);
  taken_.emplace_back(std::move(copy));
}

// The Program was compiled for inputs that share nothing.
void Arguments::check_written(size_t written) const {
  const Port& port = manifest_.inputs[written];
  const TensorInfo info = describe(host_, port, inputs_[written]);
  if (may_overlap_itself(info.layout)) {
    reject(port, "is changed in place, so its elements must not share memory");
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto* other = std::get_if<Tensor>(&inputs_[i]);
    if (i != written && other != nullptr && overlap(info, host_.describe(*other))) {
      reject(port, "is changed in place, so it must not overlap '", manifest_.inputs[i].name, "'");
    }
  }
}

std::vector<Value> Arguments::values() const {
  std::vector<Value> values;
  values.reserve(sizes_.size() + taken_.size() + manifest_.state.size());
  for (const KnownSize& size : sizes_) values.emplace_back(size.value);
  for (const Value& value : taken_) values.push_back(runtime::borrow(value));
  return values;
}

void Arguments::copy_back() const {
  for (size_t i = 0; i < taken_.size(); ++i) {
    const auto* copy = std::get_if<Tensor>(&taken_[i]);
    if (manifest_.inputs[i].is_written && copy != nullptr && copy->owns()) {
      host_.copy(std::get<Tensor>(inputs_[i]), *copy);
    }
  }
}

}  // namespace tilefuse::package
