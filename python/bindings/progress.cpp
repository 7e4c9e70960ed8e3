#include "support/progress.h"

#include <nanobind/stl/string.h>

#include <optional>

#include "bindings/module.h"

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

/// A Progress that lives for a `with` statement.
struct ScopedProgress {
  explicit ScopedProgress(std::string work) : work(std::move(work)) {}

  std::string work;
  std::optional<Progress> progress;
};

}  // namespace

void bind_progress(nb::module_& module) {
  Progress::enable([] {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
  nb::class_<ScopedProgress>(module, "Progress", "Names long work on the terminal.")
      .def(nb::init<std::string>())
      .def(
          "__enter__",
          [](ScopedProgress& self) -> ScopedProgress& {
            self.progress.emplace(self.work);
            return self;
          },
          nb::rv_policy::none)
      .def("__exit__", [](ScopedProgress& self, const nb::args&) { self.progress.reset(); })
      .def("count", [](const ScopedProgress& self, size_t done, size_t total) {
        self.progress.value().count(done, total);
      });
}

}  // namespace tilefuse::bindings
