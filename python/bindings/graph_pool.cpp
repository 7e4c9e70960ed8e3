#include "bindings/graph_pool.h"

#include <nanobind/nanobind.h>

namespace nb = nanobind;

namespace tilefuse::bindings {
namespace {

class TorchGraphPool final : public runtime::GraphPool {
 public:
  explicit TorchGraphPool(nb::object pool) : pool_(std::move(pool)) {}
  ~TorchGraphPool() override {
    const nb::gil_scoped_acquire gil;
    pool_.reset();
  }

  void enter(const std::function<void()>& body) override {
    // The GIL is held throughout, because another thread's `torch.cuda.synchronize()` would fail
    // while a stream is being captured.
    const nb::gil_scoped_acquire gil;
    pool_.attr("enter")();
    try {
      body();
    } catch (...) {
      pool_.attr("leave")();
      throw;
    }
    pool_.attr("leave")();
  }

 private:
  nb::object pool_;
};

}  // namespace

std::shared_ptr<runtime::GraphPool> make_graph_pool(Device device, void* stream) {
  const nb::gil_scoped_acquire gil;
  const nb::module_ adapter = nb::module_::import_("tilefuse._torch_compat.graph_pool");
  if (!nb::cast<bool>(adapter.attr("is_supported")())) return nullptr;
  return std::make_shared<TorchGraphPool>(
      adapter.attr("GraphPool")(device.index, reinterpret_cast<uintptr_t>(stream)));
}

}  // namespace tilefuse::bindings
