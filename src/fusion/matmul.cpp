#include "fusion/matmul.h"

#include <algorithm>

#include "fusion/axes.h"
#include "fusion/facts.h"
#include "fusion/reindex.h"
#include "symbolic/analysis.h"

namespace tilefuse::fusion {
namespace {

using graph::Node;
using graph::View;

Exprs indices_of(const Nest& nest) {
  Exprs index;
  for (const Axis& axis : nest.axes) index.push_back(axis.index());
  return index;
}

/// Ends with the Store of the matmul's own result.
Nest plain_nest(const graph::Graph& graph, const Contraction& matmul) {
  const View& result = matmul.result;
  const graph::Layout& layout = result.layout;
  Nest nest{.device = graph.tensors[result.tensor].device};
  for (const int id : {kBatch, kRow, kColumn}) nest.axes.push_back({id, layout.sizes[id]});
  const Exprs index = indices_of(nest);

  const auto add = [&](auto op, std::vector<int> operands = {}) {
    nest.body.push_back({op, layout.dtype, std::move(operands)});
    return static_cast<int>(nest.body.size()) - 1;
  };
  const auto scaled = [&](int x, double factor) {
    if (factor == 1) return x;
    // As in BLAS, what is scaled by 0 is ignored, NaN and all.
    if (factor == 0) return add(Evaluate{});
    const int scale = add(Evaluate{{sym::real(factor), graph::Scalar::Type::Real}});
    return add(Apply{ScalarOp::Mul, 1}, {x, scale});
  };
  int value = scaled(add(Load{result.tensor, layout.offset_of(index), 1}), matmul.alpha);
  if (matmul.addend) {
    const View& addend = *matmul.addend;
    const int loaded = add(Load{addend.tensor, addend.layout.offset_of(index), 1});
    value = add(Apply{ScalarOp::Add, 1}, {value, scaled(loaded, matmul.beta)});
  }
  add(Store{result.tensor, layout.offset_of(index), 1}, {value});
  return nest;
}

bool is_pointwise(const Statement& statement) {
  const auto* store = statement.as<Store>();
  return !statement.as<Reduce>() && !statement.as<Scan>() && !statement.as<Resolve>() &&
         (store == nullptr || !store->combine);
}

/// Whether neighbouring columns are neighbours in memory, or the same element.
bool moves_with_columns(const Expr& offset) {
  return std::ranges::all_of(sym::linear_form(offset).parts, [](const auto& part) {
    const sym::Atom* atom = part.variable.atom();
    return !sym::uses_index(part.variable, kColumn) ||
           (atom != nullptr && atom->kind == sym::Atom::Kind::Index && part.stride == 1);
  });
}

/// `reader` over the axes of `matmul`, if each of its points reads one element of the result, and
/// no two the same.
std::optional<Nest> over_axes_of(const Nest& matmul, Nest reader) {
  const Load& product = *matmul.body.front().as<Load>();
  std::optional<Expr> offset;
  for (const Statement& statement : reader.body) {
    if (!is_pointwise(statement)) return std::nullopt;
    const auto* load = statement.as<Load>();
    if (load == nullptr || load->tensor != product.tensor) continue;
    if (statement.dtype != matmul.body.front().dtype || load->condition != 1 ||
        offset.value_or(load->offset) != load->offset) {
      return std::nullopt;
    }
    offset = load->offset;
  }
  if (!offset || std::ranges::any_of(reader.axes, &Axis::reduced)) return std::nullopt;
  const auto covered = covering_axes(*offset, matmul.extent(false), reader.axes);
  if (!covered || covered->size() != reader.axes.size()) return std::nullopt;

  const sym::LinearForm form = sym::linear_form(*offset);
  IndexValues digits;
  for (const Axis& axis : reader.axes) {
    digits[axis.id] =
        sym::mod(sym::floor_div(product.offset, form.stride_of(axis.index())), axis.extent);
  }
  reindex(reader, digits);
  for (const Statement& statement : reader.body) {
    const Expr* reached = offset_of(statement);
    if (reached != nullptr && !moves_with_columns(*reached)) return std::nullopt;
  }
  reader.axes = matmul.axes;
  return reader;
}

/// Feeds the matmul's result straight to `epilogue`, and stores it only if `keeps_result`.
void append_epilogue(Nest& matmul, const Nest& epilogue, bool keeps_result) {
  const Statement store = matmul.body.back();
  matmul.body.pop_back();
  std::vector<int> moved;
  for (Statement statement : epilogue.body) {
    const auto* load = statement.as<Load>();
    if (load != nullptr && load->tensor == store.as<Store>()->tensor) {
      moved.push_back(store.operands[0]);
      continue;
    }
    for (int& operand : statement.operands) operand = moved[operand];
    moved.push_back(static_cast<int>(matmul.body.size()));
    matmul.body.push_back(std::move(statement));
  }
  if (keeps_result) matmul.body.push_back(store);
}

class MatmulFuser {
 public:
  MatmulFuser(const graph::Graph& graph, std::vector<Task>& tasks)
      : graph_(graph), tasks_(tasks), facts_(gather_facts(graph)), readers_(graph.tensors.size()) {
    for (size_t i = 0; i < tasks.size(); ++i) {
      if (!tasks[i].nest) continue;
      for (const Statement& statement : tasks[i].nest->body) {
        const auto* load = statement.as<Load>();
        if (load == nullptr) continue;
        std::vector<size_t>& readers = readers_[load->tensor];
        if (readers.empty() || readers.back() != i) readers.push_back(i);
      }
    }
  }

  /// Returns whether the task has moved into a later one.
  bool place(size_t position, const Contraction& product) {
    Task& task = tasks_[position];
    const Node& node = graph_.nodes[task.node];
    task.nest = plain_nest(graph_, product);
    const TensorId result = node.result().tensor;
    if (readers_[result].empty()) return false;

    Task& reader = tasks_[readers_[result].front()];
    if (graph_.nodes[reader.node].loop() == nullptr || !can_wait(node, reader.node)) return false;
    if (feeds_user_kernel(reader)) return false;
    const auto epilogue = over_axes_of(*task.nest, *reader.nest);
    if (!epilogue) return false;
    task.parts = {task, reader};
    append_epilogue(*task.nest, *epilogue,
                    readers_[result].size() > 1 || facts_[result].needed_at != Facts::kNever);
    task.add_sources(reader);
    reader = std::move(task);
    return true;
  }

 private:
  /// Such a task is left for the kernel to take in, which also spares it a load.
  bool feeds_user_kernel(const Task& task) const {
    const int next = facts_[graph_.nodes[task.node].result().tensor].needed_at;
    return next < graph_.nodes.size() &&
           std::holds_alternative<graph::UserKernel>(graph_.nodes[next].op);
  }

  /// Whether the matmul can run as part of the node at `position`.
  bool can_wait(const Node& matmul, int position) const {
    // Past the wait for a collective, it would no longer overlap that collective.
    const auto is_fallback = [](const Node& n) {
      return std::holds_alternative<graph::Fallback>(n.op);
    };
    bool possible = facts_[matmul.result().tensor].needed_at > position &&
                    std::none_of(&matmul, &graph_.nodes[position], is_fallback);
    graph::for_each_view(matmul.operands, [&](const View& operand) {
      possible &= facts_[operand.tensor].overwritten_at > position;
    });
    return possible;
  }

  const graph::Graph& graph_;
  std::vector<Task>& tasks_;
  std::vector<Facts> facts_;
  std::vector<std::vector<size_t>> readers_;  // By tensor, the kernels that load it, in order.
};

}  // namespace

void fuse_matmuls(const graph::Graph& graph, std::vector<Task>& tasks,
                  const std::function<bool(const Contraction&)>& is_generated) {
  MatmulFuser fuser(graph, tasks);
  std::vector<bool> moved(tasks.size());
  // Of two matmuls that feed one kernel, the later one takes it, so that little is reordered.
  for (size_t i = tasks.size(); i-- > 0;) {
    const auto product = contraction_of(graph.nodes[tasks[i].node]);
    if (product && is_generated(*product)) moved[i] = fuser.place(i, *product);
  }
  std::vector<Task> kept;
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (!moved[i]) kept.push_back(std::move(tasks[i]));
  }
  tasks = std::move(kept);
}

}  // namespace tilefuse::fusion
