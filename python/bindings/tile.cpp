#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings/module.h"
#include "cuda/early_start.h"
#include "tile/text.h"

namespace tilefuse::bindings {

void bind_tile(nanobind::module_& module) {
  module.def("reprint_ttir", [](std::string_view ttir) { return tile::print(tile::parse(ttir)); });
  module.def("starting_early", &cuda::starting_early);
}

}  // namespace tilefuse::bindings
