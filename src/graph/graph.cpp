#include "graph/graph.h"

#include <ostream>

#include "support/error.h"
#include "support/overloaded.h"

namespace tilefuse::graph {
namespace {

std::string describe(const Value& value) {
  return std::visit(
      Overloaded{
          [](std::monostate) { return std::string("none"); },
          [](const View& view) { return cat('t', view.tensor, ':', view.layout); },
          [](const Scalar& scalar) {
            const bool literal = scalar.type == Scalar::Type::Real && scalar.value.constant();
            return literal ? cat(sym::real_value(scalar.value.offset())) : cat(scalar.value);
          },
          [](Object object) { return cat("object", object.index); },
      },
      value);
}

std::string describe(const std::vector<Value>& values) {
  std::vector<std::string> parts;
  parts.reserve(values.size());
  for (const Value& value : values) parts.push_back(describe(value));
  return join(parts);
}

std::string describe(const Loop& loop) {
  std::string text = std::visit(
      Overloaded{
          [](const Fill& fill) { return cat("fill ", describe(fill.value)); },
          [](const Map& map) { return cat(info(map.op).name); },
          [](const Choose& choose) { return cat("choose ", choose.condition); },
          [](const Gather&) { return cat("gather"); },
          [](const Reduce& r) { return cat("reduce ", info(r.op).name, " last ", r.axes); },
          [](const Scan& scan) { return cat("scan ", info(scan.op).name, " axis ", scan.axis); },
          [](const Scatter& s) { return cat("scatter to ", s.offset, " if ", s.condition); },
      },
      loop.form);
  text += cat(" over [", join(loop.domain), ']');
  for (const Exprs& index : loop.indices) text += cat(" at [", join(index), ']');
  return text;
}

std::string describe(const Node::Op& op) {
  return std::visit(Overloaded{
                        [](const Loop& loop) { return describe(loop); },
                        [](Uninitialized) { return cat("uninitialized"); },
                        [](const Matmul&) { return cat("matmul"); },
                        [](const LibraryCall& call) { return cat("library ", call.op); },
                        [](const Fallback&) { return cat("fallback"); },
                        [](ReadScalar) { return cat("read_scalar"); },
                        [](const Check&) { return cat("check"); },
                        [](const UserKernel& kernel) { return cat("launch ", kernel.name); },
                    },
                    op);
}

}  // namespace

const std::vector<Lookup>& Loop::lookups() const {
  static const std::vector<Lookup> none;
  if (const auto* gather = as<Gather>()) return gather->lookups;
  if (const auto* scatter = as<Scatter>()) return scatter->lookups;
  return none;
}

View Graph::add_tensor(Layout layout, Device device, std::optional<TensorId> overwrites) {
  layout.offset = 0;
  tensors.push_back({std::move(layout), device, overwrites});
  return whole(static_cast<TensorId>(tensors.size() - 1));
}

TensorId Graph::memory_of(TensorId tensor) const {
  while (tensors[tensor].overwrites) tensor = *tensors[tensor].overwrites;
  return tensor;
}

std::vector<int> producers(const Graph& graph) {
  std::vector<int> result(graph.tensors.size(), -1);
  for (int i = 0; i < graph.nodes.size(); ++i) {
    for_each_view(graph.nodes[i].results, [&](const View& view) { result[view.tensor] = i; });
  }
  return result;
}

void verify(const Graph& graph) {
  std::vector<bool> readable(graph.tensors.size());
  const auto read = [&](const View& view) {
    TF_CHECK(readable[view.tensor], "t", view.tensor, " is read in\n", graph);
  };
  const auto define = [&](const View& view) {
    if (const auto old = graph.tensors[view.tensor].overwrites) {
      read(graph.whole(*old));
      readable[*old] = false;
    }
    readable[view.tensor] = true;
  };
  for_each_view(graph.inputs, define);
  for_each_view(graph.constants, define);
  for (const Node& node : graph.nodes) {
    for_each_view(node.operands, read);
    for_each_view(node.results, define);
  }
  for_each_view(graph.outputs, read);
}

std::ostream& operator<<(std::ostream& out, const Graph& graph) {
  out << "inputs " << describe(graph.inputs) << "\nconstants " << describe(graph.constants) << '\n';
  for (const Node& node : graph.nodes) {
    out << "  " << describe(node.results) << " = " << describe(node.op) << " ("
        << describe(node.operands) << ')';
    for_each_view(node.results, [&](const View& view) {
      if (const auto old = graph.tensors[view.tensor].overwrites) out << " overwrites t" << *old;
    });
    out << "  // " << graph.source_ops[node.source] << '\n';
  }
  return out << "outputs " << describe(graph.outputs) << '\n';
}

}  // namespace tilefuse::graph
