#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "bindings/module.h"
#include "cpu/compile.h"
#include "runtime/cpu_kernel.h"
#include "runtime/torch/threads.h"
#include "tile/floats.h"
#include "tile/text.h"

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

using Failures = std::vector<std::pair<int, std::string>>;
using Bounds = runtime::cpu_abi::Bounds;

/// Read at each launch, so that a test can turn it on for kernels that are already compiled.
bool bounds_are_checked() {
  const char* setting = std::getenv("TILEFUSE_BOUNDS_CHECK");  // NOLINT(concurrency-mt-unsafe): GIL
  const std::string_view text = setting == nullptr ? "" : setting;
  if (text.empty() || text == "0") return false;
  if (text != "1") fail(ErrorKind::Value, "TILEFUSE_BOUNDS_CHECK must be 0 or 1");
  return true;
}

std::tuple<std::string, nb::bytes, Failures> compile_kernel(std::string_view ttir, bool contract) {
  std::string name;
  runtime::CpuCode code;
  {
    const nb::gil_scoped_release released;
    const tile::Module module = tile::parse(ttir);
    name = module.kernel().name;
    code = cpu::compile(module, {.contract = contract});
  }
  Failures failures;
  for (auto& [kind, message] : code.failures) {
    failures.emplace_back(static_cast<int>(kind), std::move(message));
  }
  return {name, nb::bytes(code.object.data(), code.object.size()), failures};
}

runtime::CpuCode to_code(const nb::bytes& object, const Failures& failures) {
  runtime::CpuCode code{{object.c_str(), object.size()}};
  for (const auto& [kind, message] : failures) {
    code.failures.push_back({static_cast<ErrorKind>(kind), message});
  }
  return code;
}

/// A loaded kernel. Its twin that checks bounds is compiled when it is first needed.
class Kernel {
 public:
  Kernel(std::string_view ttir, bool contract, const nb::bytes& object, const Failures& failures)
      : module_(tile::parse(ttir)), contract_(contract), plain_(to_code(object, failures)) {}

  const tile::Function& function() const { return module_.kernel(); }

  /// The caller holds the GIL, which guards `checked_`.
  const runtime::CpuKernel& code(bool check_bounds) {
    if (!check_bounds) return plain_;
    if (!checked_) {
      if (const auto places = cpu::unchecked_accesses(module_); !places.empty()) {
        const std::string warning =
            cat(function().name,
                ": accesses through pointers loaded from memory are unchecked, at ", join(places));
        if (PyErr_WarnEx(PyExc_RuntimeWarning, warning.c_str(), 1) < 0) throw nb::python_error();
      }
      // A warning runs Python code, so another thread may have come by meanwhile.
      if (!checked_)
        checked_.emplace(cpu::compile(module_, {.contract = contract_, .check_bounds = true}));
    }
    return *checked_;
  }

 private:
  tile::Module module_;
  bool contract_;
  runtime::CpuKernel plain_;
  std::optional<runtime::CpuKernel> checked_;
};

/// The attributes that each launch looks up, interned once.
struct Names {
  nb::object data_ptr = nb::steal(PyUnicode_InternFromString("data_ptr"));
  nb::object is_cpu = nb::steal(PyUnicode_InternFromString("is_cpu"));
};

/// Turns one launch's Python arguments into the words that a kernel takes.
class Arguments {
 public:
  Arguments(const tile::Function& function, const Names& names, bool with_bounds)
      : function_(function), names_(names), with_bounds_(with_bounds) {
    words.reserve(function.params().size());
  }

  /// `layout` is as for Launcher.
  void add(nb::handle layout, nb::handle value) {
    if (layout.is_none()) return;
    if (nb::isinstance<nb::str>(layout)) return add_leaf(layout, value);
    if (nb::isinstance<nb::tuple>(layout)) {
      return add_all(nb::borrow<nb::tuple>(layout), nb::tuple(value), 0);
    }
    const nb::object parts = layout(value);
    for (const nb::handle part : parts[1]) add_leaf(parts[0], part);
  }

  void add_all(const nb::tuple& layouts, const nb::tuple& values, size_t first) {
    if (layouts.size() != values.size() - first) {
      throw nb::type_error(cat(function_.name, ": expected ", layouts.size(),
                               " arguments, and got ", values.size() - first)
                               .c_str());
    }
    for (size_t i = 0; i < layouts.size(); ++i) add(layouts[i], values[first + i]);
  }

  std::vector<uint64_t> words;
  std::vector<Bounds> bounds;

 private:
  void add_leaf(nb::handle name, nb::handle value) {
    TF_CHECK(words.size() < function_.params().size(), "too many arguments for ", function_.name);
    const tile::Type& type = function_.type(function_.params()[words.size()]);
    if (with_bounds_) bounds.push_back({0, std::numeric_limits<uint64_t>::max()});
    uint64_t word = 0;
    if (type.is_pointer()) {
      word = address(name, value);
    } else if (tile::is_float(type.scalar)) {
      word = tile::encode_float(type.scalar, PyFloat_AsDouble(value.ptr()));
    } else if (type.scalar == tile::Scalar::I1) {
      word = PyObject_IsTrue(value.ptr());
    } else {
      word = PyLong_AsUnsignedLongLongMask(value.ptr());
    }
    if (PyErr_Occurred() != nullptr) {
      nb::chain_error(PyExc_TypeError, "%s: argument %S cannot be passed as %s",
                      function_.name.c_str(), name.ptr(), cat(type).c_str());
      throw nb::python_error();
    }
    words.push_back(word);
  }

  uint64_t address(nb::handle name, nb::handle value) {
    if (value.is_none()) return 0;
    if (PyLong_Check(value.ptr())) return PyLong_AsUnsignedLongLongMask(value.ptr());
    const nb::object start =
        nb::steal(PyObject_CallMethodNoArgs(value.ptr(), names_.data_ptr.ptr()));
    if (!start) return 0;
    const auto result = nb::cast<uint64_t>(start);
    const bool plain =
        result != 0 && nb::getattr(value, names_.is_cpu, nb::none()).is(nb::bool_(true));
    if (!plain || with_bounds_) inspect(name, value, result);
    return result;
  }

  /// The slow path. `triton.reinterpret` wraps a tensor, and anything with `data_ptr` may be
  /// passed.
  void inspect(nb::handle name, nb::handle value, uint64_t start) {
    const auto refuse = [&](const auto&... reason) {
      fail(ErrorKind::Value, function_.name, ": argument ", nb::str(name).c_str(), reason...);
    };
    const nb::object device = nb::getattr(value, "device", nb::none());
    if (!device.is_none() && std::string_view(nb::str(device).c_str()) != "cpu") {
      refuse(" is on ", nb::str(device).c_str(), ", but the kernel is launched on the CPU");
    }
    nb::object tensor = nb::borrow(value);
    while (!nb::hasattr(tensor, "untyped_storage")) {
      tensor = nb::getattr(tensor, "base", nb::none());
      if (tensor.is_none()) return;
    }
    if (start == 0 && nb::cast<int64_t>(tensor.attr("numel")()) > 0) refuse(" has no memory");
    if (!with_bounds_) return;
    const nb::object storage = tensor.attr("untyped_storage")();
    const auto begin = nb::cast<uint64_t>(storage.attr("data_ptr")());
    bounds.back() = {begin, begin + nb::cast<uint64_t>(storage.attr("nbytes")())};
  }

  const tile::Function& function_;
  const Names& names_;
  bool with_bounds_;
};

/// What Triton calls to launch a kernel.
class Launcher {
 public:
  /// `layouts` has one entry per Python argument: None if it is compiled in, its name if it is one
  /// parameter, a tuple of layouts, or a function from it to its name and several parameters.
  explicit Launcher(nb::tuple layouts) : layouts_(std::move(layouts)) {}

  void launch(const nb::args& call) {
    // Triton passes the grid first. The stream and the packed metadata mean nothing here.
    constexpr size_t kFunction = 4, kMetadata = 6, kEnterHook = 7, kExitHook = 8, kArguments = 9;
    if (call.size() < kArguments) throw nb::type_error("too few arguments for a launch");
    auto& kernel = nb::cast<Kernel&>(call[kFunction]);
    const bool check_bounds = bounds_are_checked();
    const runtime::CpuKernel& code = kernel.code(check_bounds);

    std::array<int64_t, 3> grid{};
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      grid[axis] = PyLong_AsLongLong(nb::handle(call[axis]).ptr());
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
    }
    Arguments args(kernel.function(), names_, check_bounds);
    args.add_all(layouts_, call, kArguments);

    if (!call[kEnterHook].is_none()) call[kEnterHook](call[kMetadata]);
    {
      const nb::gil_scoped_release released;
      code.launch(args.words, grid, threads_, -1, args.bounds);
    }
    if (!call[kExitHook].is_none()) call[kExitHook](call[kMetadata]);
  }

 private:
  nb::tuple layouts_;
  Names names_;
  runtime::TorchThreads threads_;
};

}  // namespace

void bind_triton_cpu(nb::module_& module) {
  module.def("describe_host_cpu", [] {
    const cpu::Target host = cpu::Target::host();
    return cat(host.triple, " ", host.cpu, " ", host.features);
  });
  module.def("compile_triton_kernel", &compile_kernel);
  nb::class_<Kernel>(module, "TritonKernel")
      .def(nb::init<std::string_view, bool, const nb::bytes&, const Failures&>());
  nb::class_<Launcher>(module, "TritonLauncher")
      .def(nb::init<nb::tuple>())
      .def("__call__", &Launcher::launch);
}

}  // namespace tilefuse::bindings
