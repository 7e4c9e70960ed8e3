#pragma once

#include <nanobind/nanobind.h>

#include "graph/source.h"

namespace tilefuse::bindings {

/// Reads None, a number, a string, a ValueId, a DType or a list of these. Anything else is Opaque.
graph::source::Argument to_argument(nanobind::handle object);

}  // namespace tilefuse::bindings
