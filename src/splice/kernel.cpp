#include "splice/kernel.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "splice/rounding.h"
#include "support/error.h"
#include "tile/attributes.h"
#include "tile/dead_code.h"
#include "tile/effects.h"
#include "tile/expand.h"
#include "tile/rewrite.h"
#include "tile/text.h"

namespace tilefuse::splice {
namespace {

using runtime::Specialize;
using tile::OpKind;

constexpr std::string_view kDivisibility = "tt.divisibility";

// Triton's front end sees whether an integer is 1 and how wide it is, so the code that was read
// stands only for integers of the likely kind. Alignment is only an attribute.
int64_t likely_key(const graph::Value& operand, Specialize specialize, Exprs& conditions) {
  if (const auto* view = std::get_if<graph::View>(&operand)) {
    const Expr bytes = view->layout.offset * size_of(view->layout.dtype);
    return runtime::key_of({.buffer = 0, .specialize = specialize}, bytes.hint());
  }
  if (specialize == Specialize::Nothing) return 0;
  const Expr& value = std::get<graph::Scalar>(operand).value;
  const auto settle = [&](const Expr& test) {
    if (!test.constant()) conditions.push_back(test.hint() != 0 ? test : 1 - test);
  };
  settle(sym::less_equal(std::numeric_limits<int32_t>::min(), value));
  settle(sym::less_equal(value, std::numeric_limits<int32_t>::max()));
  if (specialize == Specialize::Triton) settle(sym::equal(value, 1));
  if (specialize == Specialize::Value) settle(sym::equal(value, value.hint()));
  return runtime::key_of({.specialize = specialize}, value.hint());
}

Kernel::Body read_body(const graph::UserKernel& launch, int config,
                       const runtime::VariantKey& key) {
  Kernel::Body body{.text = launch.source->text(config, key)};
  try {
    body.module = tile::parse(std::exchange(body.text.ttir, {}));
    tile::structure_control(body.module);
  } catch (const UserError& error) {
    refuse(launch.name, " could not be read: ", error.what());
  }
  tile::walk(body.function().body, [&](const tile::Op& op) {
    if (op.kind == OpKind::Opaque) {
      refuse(launch.name, " uses ", op.attrs.text("name"), ", which only Triton understands");
    }
  });
  const tile::Function& function = body.function();
  if (function.params().size() != body.text.params.size() ||
      std::ranges::any_of(function.types, [](const auto& type) { return !type.opaque.empty(); })) {
    refuse(launch.name, " takes a tensor descriptor");
  }
  body.function().param_attrs.resize(function.params().size());
  body.function().param_names.resize(function.params().size());
  return body;
}

void remove_dead_stores(const graph::Graph& graph, const Kernel& kernel, Kernel::Body& body,
                        const std::set<TensorId>& wanted) {
  const std::set<TensorId> read = footprint_of(graph, kernel, body).read;
  const tile::Effects effects = tile::effects_of(body.module);
  std::map<const tile::Op*, bool> is_live;
  for (int i = 0; i < effects.accessors.size(); ++i) {
    for (const tile::Op* op : effects.accessors[i]) {
      const TensorId memory = graph.memory_of(kernel.view_of(body, i)->tensor);
      is_live[op] |= op->kind != OpKind::Store || wanted.contains(memory) || read.contains(memory);
    }
  }
  tile::rewrite(body.function(), [&](tile::Builder&, const tile::Op& op) {
    const auto found = is_live.find(&op);
    return found == is_live.end() || found->second ? std::nullopt : std::optional(tile::Values{});
  });
}

// Drops the parameters that are unused, or that repeat an earlier one.
void prune_parameters(Kernel::Body& body) {
  tile::Function& function = body.function();
  tile::Values& params = function.body.blocks[0].args;
  tile::ValueMap same;
  for (size_t i = 0; i < params.size(); ++i) {
    for (size_t k = i; k-- > 0;) {
      if (body.text.params[k].argument == body.text.params[i].argument &&
          function.type(params[k]) == function.type(params[i])) {
        same.set(params[i], params[k]);
      }
    }
  }
  std::vector<bool> used(function.types.size());
  tile::walk(function.body, [&](tile::Op& op) {
    same.apply(op);
    for (const tile::Value operand : op.operands) used[operand.id] = true;
  });
  for (ptrdiff_t i = std::ssize(params); i-- > 0;) {
    if (used[params[i].id]) continue;
    params.erase(params.begin() + i);
    function.param_attrs.erase(function.param_attrs.begin() + i);
    function.param_names.erase(function.param_names.begin() + i);
    body.text.params.erase(body.text.params.begin() + i);
  }
}

// Tells the CPU back end which pointers cannot alias, which spares it checks at run time.
void mark_distinct_pointers(const graph::Graph& graph, const Kernel& kernel, Kernel::Body& body) {
  const std::set<TensorId> written = footprint_of(graph, kernel, body).written;
  const tile::Effects effects = tile::effects_of(body.module);
  std::map<TensorId, std::vector<int>> params;
  std::map<const tile::Op*, std::set<TensorId>> reached;
  for (int i = 0; i < body.text.params.size(); ++i) {
    const auto* view = kernel.view_of(body, i);
    if (view == nullptr) continue;
    const TensorId memory = graph.memory_of(view->tensor);
    params[memory].push_back(i);
    for (const tile::Op* op : effects.accessors[i]) reached[op].insert(memory);
  }
  // With the distance between two tensors as an offset, one's pointer leads into the other.
  for (const auto& [op, memories] : reached) {
    if (memories.size() == 1) continue;
    for (const TensorId memory : memories) params.erase(memory);
  }
  for (const auto& [memory, positions] : params) {
    if (positions.size() > 1 && written.contains(memory)) continue;
    for (const int i : positions) body.function().param_attrs[i].set(tile::kRestrict, int64_t{1});
  }
}

class SplicedSource final : public graph::KernelSource {
 public:
  SplicedSource(std::vector<Kernel::Body> bodies,
                std::vector<graph::UserKernel::Argument> arguments)
      : bodies_(std::move(bodies)), arguments_(std::move(arguments)) {}

  graph::KernelText text(int config, const runtime::VariantKey& key) const override {
    Kernel::Body body = bodies_[config];
    for (size_t i = 0; i < body.text.params.size(); ++i) {
      const int operand = body.text.params[i].argument;
      const Specialize specialize = arguments_[operand].specialize;
      if (specialize != Specialize::Alignment && specialize != Specialize::Triton) continue;
      tile::Attributes& attrs = body.function().param_attrs[i];
      attrs.erase(kDivisibility);
      if ((key[operand] & runtime::kMultipleOf16) != 0) attrs.set(kDivisibility, int64_t{16});
    }
    body.text.ttir = tile::print(body.module);
    return body.text;
  }

 private:
  std::vector<Kernel::Body> bodies_;
  std::vector<graph::UserKernel::Argument> arguments_;
};

// Keeps the operands that some body takes, and says anew what is done to each.
void renumber_operands(Kernel& kernel) {
  std::vector<graph::Value> operands;
  std::vector<graph::UserKernel::Argument> arguments;
  std::map<int, int> positions;
  for (Kernel::Body& body : kernel.bodies) {
    const tile::Effects effects = tile::effects_of(body.module);
    for (size_t i = 0; i < body.text.params.size(); ++i) {
      int& operand = body.text.params[i].argument;
      const auto [entry, is_new] = positions.try_emplace(operand, std::ssize(operands));
      if (is_new) {
        operands.push_back(kernel.operands[operand]);
        arguments.push_back(kernel.launch.arguments[operand]);
        arguments.back().read = arguments.back().written = false;
      }
      operand = entry->second;
      arguments[operand].read |= effects.params[i].read;
      arguments[operand].written |= effects.params[i].written;
    }
  }
  kernel.operands = std::move(operands);
  kernel.launch.arguments = std::move(arguments);
}

}  // namespace

void Kernel::rely_on(const Premises& premises, int config) {
  const Expr& enabled = launch.configs[config].enabled;
  const Exprs added = enabled == 1 ? premises.conditions()
                                   : Exprs{sym::less_equal(enabled, all_of(premises.conditions()))};
  for (const Expr& condition : added) {
    if (condition != 1 && std::ranges::count(conditions, condition) == 0) {
      conditions.push_back(condition);
    }
  }
  checks.insert(checks.end(), premises.checks().begin(), premises.checks().end());
}

Footprint footprint_of(const graph::Graph& graph, const Kernel& kernel, const Kernel::Body& body) {
  const tile::Effects effects = tile::effects_of(body.module);
  Footprint footprint;
  for (int i = 0; i < effects.params.size(); ++i) {
    const graph::View* view = kernel.view_of(body, i);
    if (view == nullptr) continue;
    if (effects.params[i].read) footprint.read.insert(graph.memory_of(view->tensor));
    if (effects.params[i].written) footprint.written.insert(graph.memory_of(view->tensor));
  }
  return footprint;
}

Kernel read_kernel(const graph::Node& node) {
  Kernel kernel{std::get<graph::UserKernel>(node.op), node.operands};
  const graph::UserKernel& launch = kernel.launch;
  if (launch.is_barrier) refuse(launch.name, " follows pointers that it finds in memory");
  runtime::VariantKey key;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    key.push_back(likely_key(node.operands[i], launch.arguments[i].specialize, kernel.conditions));
  }
  for (int config = 0; config < launch.configs.size(); ++config) {
    kernel.bodies.push_back(read_body(launch, config, key));
  }
  return kernel;
}

void tidy(const graph::Graph& graph, Kernel& kernel, const std::set<TensorId>& wanted) {
  for (Kernel::Body& body : kernel.bodies) {
    tile::remove_dead_code(body.module);
    remove_dead_stores(graph, kernel, body, wanted);
    tile::remove_dead_code(body.module);
    prune_parameters(body);
  }
}

graph::Node to_node(const graph::Graph& graph, Kernel kernel) {
  renumber_operands(kernel);
  graph::UserKernel& launch = kernel.launch;
  std::string code;
  for (Kernel::Body& body : kernel.bodies) {
    if (launch.device.is_cpu()) {
      mark_distinct_pointers(graph, kernel, body);
    } else {
      spell_out_rounding(body.function(), body.text.flush_denormals);
    }
    tile::walk(body.function().body, [&](const tile::Op& op) { code += info(op.kind).name; });
  }
  // Another config may be the best one now.
  if (!launch.identity.empty()) launch.identity += cat('-', std::hash<std::string>()(code));
  launch.source = std::make_shared<SplicedSource>(std::move(kernel.bodies), launch.arguments);

  graph::Node node{launch, kernel.operands};
  std::set<TensorId> written;
  for (size_t i = 0; i < kernel.operands.size(); ++i) {
    if (!launch.arguments[i].written) continue;
    const TensorId memory = graph.memory_of(node.operand(static_cast<int>(i)).tensor);
    if (written.insert(memory).second) node.results.emplace_back(graph.whole(memory));
  }
  return node;
}

}  // namespace tilefuse::splice
