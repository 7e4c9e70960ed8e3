#include "graph/lower_launch.h"

#include <algorithm>

#include "support/error.h"

namespace tilefuse::graph {
namespace {

// The parameters of `tilefuse.launch`.
constexpr int kRoots = 1;
constexpr int kHomes = 2;

const source::ValueId* id_in_list(const source::Call& call, int parameter, size_t position) {
  const auto& list = std::get<std::vector<source::Argument>>(call.arguments[parameter].value);
  return std::get_if<source::ValueId>(&list[position].value);
}

bool is_uninitialized(const Graph& graph, TensorId tensor) {
  // It has nearly always just been made.
  const auto maker = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), [&](const Node& node) {
    bool makes = false;
    for_each_view(node.results, [&](const View& view) { makes |= view.tensor == tensor; });
    return makes;
  });
  return maker != graph.nodes.rend() && std::holds_alternative<Uninitialized>(maker->op);
}

std::vector<Value> operands_of(const Call& c, const source::Launch& launch,
                               const std::vector<View>& roots) {
  std::vector<Value> operands;
  const Exprs places = c["places"].sizes();
  auto next = places.begin();
  for (const source::Launch::Pointer& pointer : launch.pointers) {
    const Layout& root = roots[pointer.root].layout;
    const Expr start = sym::floor_div(root.offset * size_of(root.dtype), size_of(pointer.dtype));
    const auto sizes = next + 1;
    const auto strides = sizes + pointer.rank;
    const auto end = strides + pointer.rank;
    operands.emplace_back(
        View{roots[pointer.root].tensor,
             {pointer.dtype, Exprs(sizes, strides), Exprs(strides, end), start + *next}});
    next = end;
  }
  for (const Arg& number : c["numbers"].list()) operands.emplace_back(number.scalar());
  TF_CHECK(operands.size() == launch.kernel.arguments.size(), launch.kernel.name);
  return operands;
}

UserKernel with_sizes(const Call& c, UserKernel kernel) {
  const Exprs grids = c["grids"].sizes();
  const Exprs enabled = c["enabled"].sizes();
  for (size_t i = 0; i < kernel.configs.size(); ++i) {
    kernel.configs[i].grid = {grids[3 * i], grids[3 * i + 1], grids[3 * i + 2]};
    kernel.configs[i].enabled = enabled[i];
  }
  for (const Arg& number : c["key"].list()) kernel.tuning_key.push_back(number.scalar().value);
  return kernel;
}

}  // namespace

void LaunchLowerer::lower(const Call& context, const source::Call& call) {
  const source::Launch& launch = *call.launch;
  // Whatever can decline the call does so before any source value has moved.
  Node node{with_sizes(context, launch.kernel)};
  node.has_effect = launch.has_effect;

  const size_t written = call.results.size();
  std::vector<View> roots(context[kRoots].list().size());
  for (size_t i = 0; i < roots.size(); ++i) {
    const source::ValueId* home = id_in_list(call, kHomes, i);
    if (home != nullptr) roots[i] = move_home(*id_in_list(call, kRoots, i), *home, i < written);
  }
  for (size_t i = 0; i < roots.size(); ++i) {
    if (id_in_list(call, kHomes, i) != nullptr) continue;
    const View root = read(*id_in_list(call, kRoots, i));
    roots[i] = i < written ? private_copy(root) : root;
  }

  node.operands = operands_of(context, launch, roots);
  for (size_t i = 0; i < written; ++i) {
    const View result = b_.overwrite(roots[i].tensor);
    node.results.emplace_back(result);
    values_[call.results[i].index] = View{result.tensor, roots[i].layout};
  }
  b_.add_node(std::move(node));
}

bool LaunchLowerer::make_way_for(const source::Graph& source, const source::Call& call) {
  for (const source::ValueId id : call.mutated) {
    const auto found = displaced_.find(id.index);
    if (found == displaced_.end()) continue;
    const View memory = found->second.memory;
    displaced_.erase(found);

    const bool copies = source.ops[call.op].name == "aten.copy_.default";
    if (copies && holds(memory, call.operands.back())) {
      values_[id.index] = memory;
      for (const source::ValueId result : call.results) values_[result.index] = memory;
      return true;
    }
    set_aside(memory);
    values_[id.index] = memory;
  }
  return false;
}

void LaunchLowerer::finish() {
  // The caller does not expect an output to be an input's memory.
  for (const auto& [id, displaced] : displaced_) {
    b_.begin(displaced.source, b_.val(displaced.memory).device());
    set_aside(displaced.memory);
  }
}

View LaunchLowerer::read(source::ValueId id) const {
  return b_.current(std::get<View>(values_[id.index]));
}

bool LaunchLowerer::holds(const View& memory, source::ValueId id) const {
  if (!std::holds_alternative<View>(values_[id.index])) return false;
  const View value = read(id);
  return value.tensor == b_.current(memory).tensor && same_places(value.layout, memory.layout);
}

View LaunchLowerer::move_home(source::ValueId root, source::ValueId home, bool is_written) {
  const int source = static_cast<int>(b_.graph().source_ops.size()) - 1;
  const View memory =
      displaced_.try_emplace(home.index, Displaced{read(home), source}).first->second.memory;
  if (!holds(memory, root)) {
    set_aside(memory);
    b_.scatter(b_.val(b_.current(memory)), b_.val(read(root)), {},
               [](const Exprs& index, const Exprs&) { return index; });
    values_[root.index] = memory;
  }
  if (is_written) set_aside(memory);
  return b_.current(memory);
}

void LaunchLowerer::set_aside(const View& memory) {
  const TensorId latest = b_.current(memory).tensor;
  const Val whole = b_.val(b_.graph().whole(latest));
  const TensorId copy = b_.copy(whole, whole.layout()).view.tensor;
  for_each_view(values_, [&](View& view) {
    if (b_.current({view.tensor}).tensor == latest) view.tensor = copy;
  });
}

View LaunchLowerer::private_copy(const View& root) {
  const Val whole = b_.val(b_.graph().whole(root.tensor));
  if (whole.layout().is_empty() || is_uninitialized(b_.graph(), root.tensor)) {
    // The gaps between the elements are memory too, which later copies must keep.
    const Layout flat = contiguous(whole.dtype(), {whole.layout().span()});
    const Layout& layout = dense_order(whole.layout()) ? whole.layout() : flat;
    return {b_.uninitialized(layout).view.tensor, root.layout};
  }
  return {b_.copy(whole, whole.layout()).view.tensor, root.layout};
}

}  // namespace tilefuse::graph
