#include "package/manifest.h"

#include <algorithm>
#include <numeric>

#include "runtime/validate.h"
#include "support/stored.h"

// The rules at the top of runtime/serialize.cpp hold here too.
namespace tilefuse::stored {

using namespace package;
using runtime::MatmulPrecision;

template <>
constexpr auto kNames<MatmulPrecision::Reduction> = std::array{
    Name{MatmulPrecision::Reduction::InAnyType, "in_any_type"},
    Name{MatmulPrecision::Reduction::InFloat32, "in_float32"},
    Name{MatmulPrecision::Reduction::Never, "never"},
};
template <>
constexpr auto kFields<MatmulPrecision> = std::tuple{
    Field{"tf32", &MatmulPrecision::tf32},
    Field{"f16_accumulation", &MatmulPrecision::f16_accumulation},
    Field{"f16", &MatmulPrecision::f16},
    Field{"bf16", &MatmulPrecision::bf16},
};
template <>
constexpr auto kFields<Size> = std::tuple{
    Field{"name", &Size::name},
    Field{"least", &Size::least},
    Field{"most", &Size::most},
};
template <>
constexpr auto kFields<Axis> = std::tuple{
    Field{"size", &Axis::size},
    Field{"scale", &Axis::scale},
    Field{"offset", &Axis::offset},
    Field{"formula", &Axis::formula},
};
template <>
constexpr auto kFields<Port> = std::tuple{
    Field{"name", &Port::name},     Field{"dtype", &Port::dtype},
    Field{"on_gpu", &Port::on_gpu}, Field{"axes", &Port::axes},
    Field{"order", &Port::order},   Field{"is_written", &Port::is_written},
    Field{"number", &Port::number},
};
template <>
constexpr auto kFields<Weight> = std::tuple{
    Field{"name", &Weight::name},       Field{"dtype", &Weight::dtype},
    Field{"on_gpu", &Weight::on_gpu},   Field{"sizes", &Weight::sizes},
    Field{"strides", &Weight::strides}, Field{"offset", &Weight::offset},
};
template <>
constexpr auto kFields<Manifest> = std::tuple{
    Field{"made_by", &Manifest::made_by},
    Field{"cpu", &Manifest::cpu},
    Field{"gpu", &Manifest::gpu},
    Field{"precision", &Manifest::precision},
    Field{"sizes", &Manifest::sizes},
    Field{"inputs", &Manifest::inputs},
    Field{"outputs", &Manifest::outputs},
    Field{"state", &Manifest::state},
    Field{"weights", &Manifest::weights},
    Field{"python", &Manifest::python},
    Field{"checksums", &Manifest::checksums},
};

}  // namespace tilefuse::stored

namespace tilefuse::package {
namespace {

using msgpack::require;

void check_axis(const Axis& axis, const Manifest& manifest) {
  require(!axis.size || (*axis.size >= 0 && *axis.size < manifest.sizes.size() && axis.scale > 0),
          "an axis has a size that does not exist");
}

void check_port(const Port& port, const Manifest& manifest) {
  require(port.axes.size() <= runtime::kMostAxes, "a tensor has too many axes");
  require(!port.on_gpu || manifest.gpu != 0, "it has tensors on a GPU that it does not name");
  for (const Axis& axis : port.axes) check_axis(axis, manifest);
  if (port.number) check_axis(*port.number, manifest);
  std::vector<int> axes(port.axes.size());
  std::iota(axes.begin(), axes.end(), 0);
  require(port.order.empty() || std::ranges::is_permutation(port.order, axes),
          "a tensor's order does not fit its axes");
}

}  // namespace

std::string serialize(const Manifest& manifest) { return stored::encode(manifest); }
Manifest deserialize_manifest(std::string_view bytes) { return stored::decode<Manifest>(bytes); }

void validate(const Manifest& manifest, const runtime::Program& program) {
  require(program.inputs.size() ==
                  manifest.sizes.size() + manifest.inputs.size() + manifest.state.size() &&
              program.constants.size() == manifest.weights.size() &&
              program.outputs.size() == manifest.outputs.size(),
          "its manifest does not fit its program");
  require(program.object_count == 0 && std::ranges::all_of(program.steps, stands_alone),
          "its program needs PyTorch");
  for (const Port& port : manifest.inputs) check_port(port, manifest);
  for (const Port& port : manifest.outputs) check_port(port, manifest);
  for (const runtime::Operand& output : program.outputs) {
    require(!std::holds_alternative<std::monostate>(output), "an output has no value");
  }
  for (const auto* weights : {&manifest.state, &manifest.weights}) {
    for (const Weight& weight : *weights) {
      require(
          weight.sizes.size() == weight.strides.size() && weight.sizes.size() <= runtime::kMostAxes,
          "a weight has no layout");
      require(!weight.on_gpu || manifest.gpu != 0, "it has weights on a GPU that it does not name");
    }
  }
}

bool stands_alone(const runtime::Step& step) {
  // One draws the seed of random kernels, and the other copies from one device to another.
  if (const auto* call = std::get_if<runtime::LibraryCall>(&step.action)) {
    return (call->op == "aten::randint_like" || call->op == "aten::copy") &&
           call->arguments.size() >= 2 && call->results.size() == 1;
  }
  return !std::holds_alternative<runtime::Fallback>(step.action);
}

std::string text_of(const Axis& axis, const Manifest& manifest) {
  if (!axis.formula.empty()) return axis.formula;
  if (!axis.size) return cat(axis.offset);
  std::string text = manifest.sizes[*axis.size].name;
  if (axis.scale != 1) text = cat(axis.scale, '*', text);
  if (axis.offset > 0) text += cat(" + ", axis.offset);
  if (axis.offset < 0) text += cat(" - ", -static_cast<uint64_t>(axis.offset));
  return text;
}

std::string type_of(const Port& port, const Manifest& manifest) {
  std::vector<std::string> lengths;
  lengths.reserve(port.axes.size());
  for (const Axis& axis : port.axes) lengths.push_back(text_of(axis, manifest));
  return cat(port.dtype, '[', join(lengths), ']');
}

}  // namespace tilefuse::package
