#pragma once

#include <nanobind/nanobind.h>

namespace tilefuse::bindings {

/// An attribute of a Python object, as a `T`.
template <typename T>
T field(nanobind::handle object, const char* name) {
  return nanobind::cast<T>(object.attr(name));
}

}  // namespace tilefuse::bindings
