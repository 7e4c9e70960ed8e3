#pragma once

#include <cstdint>
#include <utility>
#include <variant>

#include "support/overloaded.h"

namespace tilefuse::runtime {

/// An owning or borrowed reference to something of the host's.
template <typename Tag>
class HostRef {
 public:
  using Release = void (*)(void* handle);

  HostRef() = default;
  /// It owns `handle` if there is a `release`.
  explicit HostRef(void* handle, Release release = nullptr) : handle_(handle), release_(release) {}
  HostRef(HostRef&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)),
        release_(std::exchange(other.release_, nullptr)) {}
  HostRef& operator=(HostRef other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(release_, other.release_);
    return *this;
  }
  ~HostRef() {
    if (release_ != nullptr) release_(handle_);
  }

  void* get() const { return handle_; }
  explicit operator bool() const { return handle_ != nullptr; }
  bool owns() const { return release_ != nullptr; }

  HostRef borrow() const { return HostRef(handle_); }
  /// Passes the ownership on, and goes on as a borrowed reference.
  HostRef hand_over() { return HostRef(handle_, std::exchange(release_, nullptr)); }
  /// Gives the handle up without releasing it.
  void* leak() {
    release_ = nullptr;
    return std::exchange(handle_, nullptr);
  }

 private:
  void* handle_ = nullptr;
  Release release_ = nullptr;
};

using Tensor = HostRef<struct TensorTag>;
using Object = HostRef<struct ObjectTag>;

/// What passes between a Program and its host.
using Value = std::variant<std::monostate, Tensor, Object, int64_t, bool, double>;

inline Value borrow(const Value& value) {
  return std::visit(Overloaded{[](const Tensor& tensor) -> Value { return tensor.borrow(); },
                               [](const Object& object) -> Value { return object.borrow(); },
                               [](const auto& plain) -> Value { return plain; }},
                    value);
}

}  // namespace tilefuse::runtime
