// Runs a package on PyTorch's tensors, threads and streams.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "bindings/module.h"
#include "bindings/torch_bridge.h"
#include "package/describe.h"
#include "package/model.h"

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

using runtime::Value;

class LoadedPackage {
 public:
  LoadedPackage(const std::filesystem::path& path, int gpu) {
    runtime::TorchHost& host = torch_.host();
    const auto wrap = [&host](std::byte* data, const runtime::Layout& layout) {
      return host.wrap(data, layout);
    };
    const nb::gil_scoped_release released;
    model_ = std::make_unique<package::Model>(
        path, package::Environment{host, torch_.arenas(), wrap, gpu});
    instance_ = std::make_unique<package::Instance>(*model_);
  }

  const package::Model& model() const { return *model_; }

  nb::list call(const nb::list& inputs) {
    std::vector<Value> values;
    values.reserve(inputs.size());
    for (const nb::handle input : inputs) {
      int64_t number = 0;
      if (torch_.is_tensor(input)) {
        values.emplace_back(torch_.borrow(input));
      } else {
        values.push_back(nb::try_cast(input, number) ? Value(number) : Value());
      }
    }
    runtime::Lanes* lanes = &torch_.lanes();
    std::vector<Value> outputs;
    {
      const nb::gil_scoped_release released;
      const runtime::TorchHost::NoGrad no_grad(torch_.host());
      outputs = instance_->run(values, lanes);
    }
    return torch_.wrap(outputs);
  }

 private:
  TorchBridge& torch_ = TorchBridge::get();
  std::unique_ptr<package::Model> model_;
  std::unique_ptr<package::Instance> instance_;
};

void translate_file_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const package::FileError& error) {
    const nb::object raised =
        nb::handle(PyExc_OSError)(error.code(), error.cause(), nb::str(nb::cast(error.path())));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

void bind_load(nb::module_& module) {
  nb::register_exception_translator(translate_file_error);
  nb::class_<LoadedPackage>(module, "LoadedPackage")
      .def(nb::init<const std::filesystem::path&, int>())
      .def("__call__", &LoadedPackage::call)
      .def_prop_ro(
          "inputs",
          [](const LoadedPackage& self) {
            std::vector<std::pair<std::string, bool>> inputs;
            for (const package::Port& port : self.model().manifest().inputs) {
              inputs.emplace_back(port.name, port.is_written);
            }
            return inputs;
          },
          "The name of each, and whether it is changed in place.")
      .def_prop_ro("python",
                   [](const LoadedPackage& self) { return self.model().manifest().python; })
      .def("__str__", [](const LoadedPackage& self) {
        return package::describe(self.model().manifest(), self.model().executable().program());
      });
}

}  // namespace tilefuse::bindings
