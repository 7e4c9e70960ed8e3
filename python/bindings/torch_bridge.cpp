#include "bindings/torch_bridge.h"

#include <nanobind/stl/string.h>

#include <cstring>

#include "bindings/graph_pool.h"
#include "runtime/shared_library.h"
#include "support/overloaded.h"

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

/// A Python tensor holds its C++ tensor right after the object's header, and the address of a C++
/// tensor is what the shim calls a handle.
void* inline_handle(nb::handle tensor) { return tensor.ptr() + 1; }

}  // namespace

TorchBridge& TorchBridge::get() {
  // Never destroyed: at exit Python and PyTorch may be gone first. The GIL guards it, where a
  // static's own lock could deadlock with the import.
  static TorchBridge* bridge = nullptr;
  if (bridge == nullptr) {
    const nb::module_ settings = nb::module_::import_("tilefuse._torch_compat.settings");
    if (bridge == nullptr) bridge = new TorchBridge(settings);
  }
  return *bridge;
}

TorchBridge::TorchBridge(const nb::module_& settings)
    : host_(std::bind_front(&TorchBridge::diagnose, this)),
      arenas_(host_),
      lanes_(make_graph_pool),
      tensor_type_(settings.attr("TensorBase")),
      in_memory_(settings.attr("in_memory")),
      autocast_is_on_(settings.attr("autocast_is_on")),
      suspend_autocast_(settings.attr("suspend_autocast")),
      matmul_precision_(settings.attr("matmul_precision")),
      library_settings_(settings.attr("library_settings")),
      profiler_state_(settings.attr("profiler_state")),
      profiler_flag_(settings.attr("PROFILER_FLAG")) {
  const auto torch = runtime::SharedLibrary::loaded({"libtorch_python.so"});
  TF_CHECK(torch.has_value());
  // The stable shim has these two from PyTorch 2.14 on.
  torch->bind_optional(from_python_, "torch_tensor_from_pyobject");
  torch->bind_optional(to_python_, "torch_tensor_to_pyobject");
  if (to_python_ == nullptr) torch->bind(wrap_variable_, "_Z16THPVariable_WrapRKN2at10TensorBaseE");
  // The shim has neither. They are in a library that this one depends on.
  torch->bind(is_negated_, "_ZN2at6native6is_negERKNS_6TensorE");
  torch->bind(is_zeros_, "_ZN2at6native14_is_zerotensorERKNS_6TensorE");

  // Borrowing the inline handle costs nothing, which counts with hundreds of parameters. That
  // layout is not promised, so it is tried on one tensor before it is relied on.
  const runtime::Tensor probe = host_.allocate_bytes(Device{}, 1);
  const nb::object wrapped = wrap(probe);
  handle_is_inline_ = std::memcmp(inline_handle(wrapped), probe.get(), sizeof(void*)) == 0;
  if (!handle_is_inline_) torch->require("torch_tensor_from_pyobject");
}

bool TorchBridge::is_tensor(nb::handle object) const {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
}

runtime::Tensor TorchBridge::borrow(nb::handle tensor) const {
  if (handle_is_inline_) return runtime::Tensor(inline_handle(tensor));
  void* handle = nullptr;
  TF_CHECK(from_python_(tensor.ptr(), &handle) == 0);
  return runtime::TorchHost::own(handle);
}

// Dynamo guards against these, but autograd and fallbacks hand them over unannounced.
runtime::Tensor TorchBridge::borrow_elements(nb::handle tensor) {
  runtime::Tensor borrowed = borrow(tensor);
  if (!is_negated_(borrowed.get()) && !is_zeros_(borrowed.get())) return borrowed;
  return host_.share(borrow(in_memory_(tensor)));
}

nb::object TorchBridge::wrap(const runtime::Tensor& tensor) const {
  void* object = nullptr;
  if (to_python_ != nullptr) {
    TF_CHECK(to_python_(tensor.get(), nullptr, &object) == 0);
  } else {
    object = wrap_variable_(tensor.get());
  }
  if (object == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

nb::list TorchBridge::wrap(std::span<const runtime::Value> values) const {
  const Overloaded convert{
      [](std::monostate) -> nb::object { return nb::none(); },
      [&](const runtime::Tensor& tensor) { return wrap(tensor); },
      [](const runtime::Object& object) {
        return nb::borrow(static_cast<PyObject*>(object.get()));
      },
      [](const auto& number) -> nb::object { return nb::cast(number); },
  };
  nb::list list;
  for (const runtime::Value& value : values) list.append(std::visit(convert, value));
  return list;
}

std::string TorchBridge::diagnose(const runtime::LibraryCall& call,
                                  std::span<runtime::LibraryArgument> arguments) {
  const nb::gil_scoped_acquire gil;
  const Overloaded convert{
      [&](const runtime::Value& value) -> nb::object { return wrap(std::span(&value, 1))[0]; },
      [&](const std::vector<runtime::Value>& items) -> nb::object { return wrap(items); },
  };
  nb::list given;
  for (const runtime::LibraryArgument& argument : arguments) {
    given.append(std::visit(convert, argument));
  }
  const nb::module_ adapter = nb::module_::import_("tilefuse._torch_compat.library_errors");
  return nb::cast<std::string>(adapter.attr("error_of")(call.op, call.overload, given));
}

nb::object TorchBridge::suspend_autocast() const {
  return autocast_is_on_().is(Py_True) ? suspend_autocast_() : nb::none();
}

void TorchBridge::resume_autocast(nb::handle suspended) {
  if (!suspended.is_none()) suspended.attr("__exit__")(nb::none(), nb::none(), nb::none());
}

runtime::MatmulPrecision TorchBridge::matmul_precision() const {
  using Reduction = runtime::MatmulPrecision::Reduction;
  const auto settings = nb::borrow<nb::tuple>(matmul_precision_());
  return {
      .tf32 = nb::cast<bool>(settings[0]),
      .f16_accumulation = nb::cast<bool>(settings[1]),
      .f16 = static_cast<Reduction>(nb::cast<int>(settings[2])),
      .bf16 = static_cast<Reduction>(nb::cast<int>(settings[3])),
  };
}

bool TorchBridge::is_profiling() const {
  return PyDict_GetItem(profiler_state_.ptr(), profiler_flag_.ptr()) == Py_True;
}

int64_t TorchBridge::library_settings() const { return nb::cast<int64_t>(library_settings_()); }

}  // namespace tilefuse::bindings
