#include <nanobind/stl/vector.h>

#include "bindings/module.h"
#include "runtime/findings.h"
#include "support/error.h"

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

void raise_own(const char* name, const char* message) {
  PyErr_SetString(nb::module_::import_("tilefuse._errors").attr(name).ptr(), message);
}

void raise_non_finite(const runtime::NonFinite& error) {
  const nb::object type = nb::module_::import_("tilefuse._errors").attr("NonFiniteError");
  const nb::object raised = type(error.what());
  raised.attr("_found") = nb::make_tuple(error.calls, error.call, error.has_nan);
  PyErr_SetObject(type.ptr(), raised.ptr());
}

void raise_user_error(const UserError& error) {
  switch (error.kind()) {
    case ErrorKind::Runtime: PyErr_SetString(PyExc_RuntimeError, error.what()); break;
    case ErrorKind::Value: PyErr_SetString(PyExc_ValueError, error.what()); break;
    case ErrorKind::Index: raise_own("IndexOutOfRangeError", error.what()); break;
    case ErrorKind::Unsupported: raise_own("UnsupportedError", error.what()); break;
    case ErrorKind::OutOfBounds: raise_own("OutOfBoundsError", error.what()); break;
  }
}

}  // namespace

void bind_errors(nb::module_& /*module*/) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const runtime::NonFinite& error) {
      raise_non_finite(error);
    } catch (const UserError& error) {
      raise_user_error(error);
    } catch (const InternalError& error) {
      raise_own("InternalError", error.what());
    }
  });
}

}  // namespace tilefuse::bindings
