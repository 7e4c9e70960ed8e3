#include "runtime/overlap.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <tuple>
#include <vector>

#include "bindings/module.h"
#include "bindings/torch_bridge.h"

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

class OverlapCheck {
 public:
  /// A tensor's position among the arguments, whether it is written, and its group.
  using Watched = std::tuple<size_t, bool, int>;

  explicit OverlapCheck(std::vector<Watched> watched)
      : torch_(TorchBridge::get()), watched_(std::move(watched)) {}

  bool operator()(const nb::tuple& arguments) const {
    std::vector<runtime::Footprint> tensors;
    tensors.reserve(watched_.size());
    for (const auto& [position, written, group] : watched_) {
      if (position >= arguments.size() || !torch_.is_tensor(arguments[position])) {
        fail(ErrorKind::Value, "input ", position, " must be a tensor");
      }
      const runtime::Tensor tensor = torch_.borrow(arguments[position]);
      tensors.push_back({torch_.host().describe(tensor), written, group});
    }
    return runtime::writes_are_apart(tensors);
  }

 private:
  TorchBridge& torch_;
  std::vector<Watched> watched_;
};

}  // namespace

void bind_overlap(nb::module_& module) {
  nb::class_<OverlapCheck>(module, "OverlapCheck")
      .def(nb::init<std::vector<OverlapCheck::Watched>>(),
           "Takes (position, is written, group) for each tensor among a call's arguments.")
      .def("__call__", &OverlapCheck::operator(),
           "Whether each written tensor is apart from those of all other groups.");
}

}  // namespace tilefuse::bindings
