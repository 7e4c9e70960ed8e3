#include "package/standalone.h"

#include "support/overloaded.h"

namespace tilefuse::package {

using runtime::Tensor;

Standalone::Standalone(const std::filesystem::path& path, int threads, int gpu)
    : host(threads > 0 ? threads : available_cores()),
      arenas(host),
      model(path, {host, arenas,
                   [](std::byte* data, const runtime::Layout& layout) {
                     return PlainHost::wrap(data, {}, layout);
                   },
                   gpu}) {}

std::vector<Tensor> Standalone::run(Instance& instance, std::span<const runtime::Value> inputs) {
  const auto of_number = [&](DType dtype, auto number) {
    auto* data = reinterpret_cast<std::byte*>(&number);
    return host.copy_to({}, PlainHost::wrap(data, {}, {dtype, {}, {}}));
  };
  const Overloaded as_tensor{
      [](Tensor& tensor) {
        TF_CHECK(tensor.owns(), "an output is not memory of its own");
        return std::move(tensor);
      },
      [&](int64_t number) { return of_number(DType::I64, number); },
      [&](bool truth) { return of_number(DType::Bool, truth); },
      [&](double number) { return of_number(DType::F64, number); },
      [](std::monostate) -> Tensor { TF_FAIL("an output has no value"); },
      [](runtime::Object&) -> Tensor { TF_FAIL("an output is an object"); },
  };
  std::vector<Tensor> outputs;
  for (runtime::Value& value : instance.run(inputs, host.lanes())) {
    outputs.push_back(std::visit(as_tensor, value));
  }
  return outputs;
}

}  // namespace tilefuse::package
