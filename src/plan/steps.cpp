#include "plan/steps.h"

#include <algorithm>
#include <utility>

#include "graph/lowerings/lowerings.h"
#include "plan/generated_launch.h"
#include "plan/generated_matmul.h"
#include "plan/user_launch.h"
#include "support/overloaded.h"

namespace tilefuse::plan {
namespace {

using graph::Node;
using graph::View;
using runtime::Step;
using runtime::StepKind;

// "aten._softmax.default" gives "softmax".
std::string short_name(const std::string& op) {
  const size_t begin = op.find_first_not_of('_', op.find('.') + 1);
  return begin == std::string::npos ? op : op.substr(begin, op.find('.', begin) - begin);
}

Step describe(const graph::Graph& graph, const fusion::Task& task) {
  Step step{.name = step_name(graph, task), .calls = task.sources};
  for (const int source : task.sources) step.ops.push_back(graph.source_ops[source]);
  return step;
}

class StepMaker {
 public:
  StepMaker(ProgramBuilder& builder, std::shared_ptr<const graph::Graph> shared)
      : b_(builder), graph_(std::move(shared)), read_(builder.graph().tensors.size()) {
    const graph::Graph& graph = builder.graph();
    const auto note = [&](const View& view) { read_[view.tensor] = true; };
    for (const Node& node : graph.nodes) graph::for_each_view(node.operands, note);
    graph::for_each_view(graph.outputs, note);
    for (const graph::Tensor& tensor : graph.tensors) {
      if (tensor.overwrites) read_[*tensor.overwrites] = true;
    }
  }

  void add(const Node& node, Step step) {
    const auto finish = [&](StepKind kind, auto action) {
      step.kind = kind;
      step.action = std::move(action);
      b_.add_step(std::move(step));
    };
    std::visit(
        Overloaded{
            [](const graph::Loop&) { TF_FAIL("a loop is in no kernel"); },
            [&](const graph::UserKernel&) { add_user_launch(b_, node, std::move(step)); },
            [](graph::Uninitialized) {},
            [&](const graph::Matmul& op) { finish(StepKind::Library, matmul(node, op)); },
            [&](const graph::LibraryCall& op) {
              if (add_generated_attention(b_, graph_, node, step)) return;
              const bool is_library =
                  graph::direct_fallback(b_.graph().source_ops[node.source]) == nullptr;
              finish(op.draws_seed ? StepKind::Generated
                     : is_library  ? StepKind::Library
                                   : StepKind::Fallback,
                     library_call(node, op));
            },
            [&](const graph::Fallback& op) {
              finish(op.is_library ? StepKind::Library : StepKind::Fallback, fallback(node));
            },
            [&](graph::ReadScalar) {
              finish(StepKind::Generated,
                     runtime::ReadScalar{b_.tensor(node.operand(0)), slot_of(node.results[0])});
            },
            [&](const graph::Check& op) {
              finish(StepKind::Generated, runtime::Check{slot_of(node.operands[0]), op.message});
            },
        },
        node.op);
  }

 private:
  runtime::Slot slot_of(const graph::Value& value) {
    return b_.slot(std::get<graph::Scalar>(value).value);
  }

  runtime::Matmul matmul(const Node& node, const graph::Matmul& op) {
    runtime::Matmul step{.a = b_.tensor(node.operand(0)),
                         .b = b_.tensor(node.operand(1)),
                         .out = b_.tensor(node.result()),
                         .alpha = op.alpha,
                         .beta = op.beta,
                         .activation = op.activation};
    if (node.operands.size() > 2) step.addend = b_.tensor(node.operand(2));
    return step;
  }

  runtime::LibraryCall library_call(const Node& node, const graph::LibraryCall& op) {
    runtime::LibraryCall step{.op = op.op, .overload = op.overload};
    step.integer_results = op.integer_results;
    for (const graph::LibraryCall::Argument& argument : op.arguments) {
      auto& value = step.arguments.emplace_back().value;
      step.arguments.back().optional = argument.optional;
      std::visit(Overloaded{
                     [](std::monostate) {},
                     [&](int operand) { value = b_.tensor(node.operand(operand)); },
                     [&](const graph::Scalar& scalar) { value = b_.scalar(scalar); },
                     [&](const std::vector<graph::Scalar>& list) {
                       auto& refs = value.emplace<std::vector<runtime::ScalarRef>>();
                       for (const graph::Scalar& scalar : list) refs.push_back(b_.scalar(scalar));
                     },
                 },
                 argument.value);
    }
    for (const graph::Value& result : node.results) {
      const View* view = std::get_if<View>(&result);
      const bool wanted = view != nullptr && read_[view->tensor];
      step.results.push_back(wanted ? b_.binding(result, runtime::Storage::Result)
                                    : runtime::Binding{});
    }
    return step;
  }

  runtime::Fallback fallback(const Node& node) {
    runtime::Fallback step{.id = node.source};
    for (const graph::Value& operand : node.operands) step.operands.push_back(b_.operand(operand));
    for (const graph::Value& result : node.results) {
      const View* view = std::get_if<View>(&result);
      if (view != nullptr && b_.graph().tensors[view->tensor].overwrites) continue;
      // A result that nobody reads may still be where a size comes from.
      const bool wanted = view == nullptr || read_[view->tensor] || has_symbols(view->layout);
      step.results.push_back(wanted ? b_.binding(result, runtime::Storage::Result)
                                    : runtime::Binding{});
    }
    return step;
  }

  ProgramBuilder& b_;
  std::shared_ptr<const graph::Graph> graph_;
  std::vector<bool> read_;  // By tensor.
};

}  // namespace

std::string step_name(const graph::Graph& graph, const fusion::Task& task) {
  constexpr size_t kMostNames = 4;
  std::vector<std::string> names;
  for (const int source : task.sources) {
    const std::string name = short_name(graph.source_ops[source]);
    if (names.size() < kMostNames && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  // Only the NaN check has tasks that come from no source call.
  return names.empty() ? "nan_check" : join(names, "_");
}

std::vector<int> add_steps(ProgramBuilder& builder,
                           const std::shared_ptr<const graph::Graph>& graph,
                           const std::vector<splice::Task>& tasks) {
  StepMaker maker(builder, graph);
  std::vector<int> task_of_step;
  std::optional<sym::Expr> open;
  for (const splice::Task& each : tasks) {
    const fusion::Task& task = each.work;
    for (const splice::TilingCheck& check : each.checks) {
      builder.add_tiling(check.tiling, check.inputs, check.symbol);
    }
    if (const auto& way = each.way; !way) {
      builder.end_choice();
    } else if (std::exchange(open, way->open) != way->open) {
      builder.begin_way(way->label, way->open, way->size, way->is_first, way->is_timed);
    }
    builder.set_condition(each.enabled);
    Step step = describe(*graph, task);
    step.unfused = each.unfused;
    if (!task.nest) {
      maker.add(each.fused ? *each.fused : graph->nodes[task.node], std::move(step));
    } else if (const auto product = fusion::contraction_of(graph->nodes[task.node])) {
      add_generated_matmul(builder, *product, *task.nest, std::move(step));
    } else if (task.nest->extent(/*reduced=*/false) != 0) {
      add_generated_launch(builder, graph, *task.nest, std::move(step));
    }
    task_of_step.resize(builder.step_count(), static_cast<int>(&each - tasks.data()));
  }
  builder.end_choice();
  return task_of_step;
}

}  // namespace tilefuse::plan
