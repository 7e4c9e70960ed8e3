#include "plan/input_reads.h"

#include <algorithm>
#include <set>

#include "support/overloaded.h"
#include "symbolic/analysis.h"

namespace tilefuse::plan {
namespace {

using graph::View;
using sym::Expr;

void add_symbols(const Expr& expr, std::set<int>& symbols) {
  sym::for_each_atom(expr, [&](const sym::Atom& atom) {
    if (atom.kind == sym::Atom::Kind::Symbol) symbols.insert(atom.id);
  });
}

void add_symbols(const graph::Layout& layout, std::set<int>& symbols) {
  add_symbols(layout.offset, symbols);
  for (const Expr& size : layout.sizes) add_symbols(size, symbols);
  for (const Expr& stride : layout.strides) add_symbols(stride, symbols);
}

bool visits_every_element(const graph::Loop& loop, const View& view, const sym::Exprs& index) {
  if (loop.as<graph::Choose>() != nullptr) return false;
  std::set<int> used;
  for (int axis = 0; axis < view.layout.rank(); ++axis) {
    if (view.layout.sizes[axis] == 1) continue;
    const sym::Atom* atom = index[axis].atom();
    if (atom == nullptr || atom->kind != sym::Atom::Kind::Index || atom->id >= loop.domain.size() ||
        atom->a != view.layout.sizes[axis] || !used.insert(atom->id).second) {
      return false;
    }
  }
  return true;
}

bool may_discard(const graph::Node& node, int operand, const std::vector<bool>& maskable) {
  const auto* map = node.loop() != nullptr ? node.loop()->as<graph::Map>() : nullptr;
  return map != nullptr &&
         ((map->op == graph::ScalarOp::Where && operand > 0) || maskable[node.result().tensor]);
}

// By tensor: whether each use of it may be masked, because it leads only to one side of a `where`.
std::vector<bool> find_maskable(const graph::Graph& graph) {
  std::vector<bool> maskable(graph.tensors.size(), true);
  graph::for_each_view(graph.outputs, [&](const View& view) { maskable[view.tensor] = false; });
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    const graph::Node& node = graph.nodes[position];
    graph::for_each_view(node.results, [&](const View& view) {
      const auto old = graph.tensors[view.tensor].overwrites;
      if (!old) return;
      maskable[view.tensor] = false;
      maskable[*old] = false;
    });
    for (int i = 0; i < node.operands.size(); ++i) {
      const View* view = std::get_if<View>(&node.operands[i]);
      if (view != nullptr && !may_discard(node, i, maskable)) maskable[view->tensor] = false;
    }
  }
  return maskable;
}

class Survey {
 public:
  explicit Survey(const graph::Graph& graph)
      : graph_(graph), updated_(graph.tensors.size()), maskable_(find_maskable(graph)) {
    for (const graph::Value& input : graph.inputs) {
      if (const auto* scalar = std::get_if<graph::Scalar>(&input))
        add_symbols(scalar->value, known_);
      if (const auto* view = std::get_if<View>(&input)) {
        inputs_.insert(view->tensor);
        add_symbols(view->layout, known_);
      }
    }
    for (const graph::Tensor& tensor : graph.tensors) {
      if (tensor.overwrites) updated_[*tensor.overwrites] = true;
    }
  }

  std::map<graph::TensorId, InputReads> run() {
    for (const graph::Node& node : graph_.nodes) {
      const auto* kernel = std::get_if<graph::UserKernel>(&node.op);
      for (int i = 0; i < node.operands.size(); ++i) {
        const View* view = std::get_if<View>(&node.operands[i]);
        if (view == nullptr || (kernel != nullptr && !kernel->arguments[i].read)) continue;
        const graph::TensorId memory = graph_.memory_of(view->tensor);
        if (!inputs_.contains(memory)) continue;
        note(reads_[memory], *view, view->tensor == memory && reads_all(node, i));
      }
    }
    for (auto& [tensor, reads] : reads_) {
      const View whole = graph_.whole(tensor);
      if (std::ranges::any_of(reads.certain, [&](const View& v) { return covers(v, whole); })) {
        reads = {{whole}};
      }
    }
    return std::move(reads_);
  }

 private:
  bool reads_all(const graph::Node& node, int operand) const {
    return std::visit(
        Overloaded{
            [&](const graph::Loop& loop) {
              // A copy that is then updated passes the other elements on unseen.
              return !updated_[node.result().tensor] && !may_discard(node, operand, maskable_) &&
                     visits_every_element(loop, node.operand(operand), loop.indices[operand]);
            },
            [&](const graph::Fallback& op) { return !op.aliases && !node.has_effect; },
            [](const graph::UserKernel&) { return false; },
            [](const auto&) { return true; },
        },
        node.op);
  }

  static bool covers(const View& view, const View& whole) {
    Expr distinct = 1;
    for (int axis = 0; axis < view.layout.rank(); ++axis) {
      if (view.layout.strides[axis] != 0) distinct *= view.layout.sizes[axis];
    }
    return view.layout.offset == 0 && distinct == whole.layout.numel() &&
           view.layout.span() == whole.layout.span();
  }

  void note(InputReads& reads, const View& view, bool is_certain) const {
    std::set<int> symbols;
    add_symbols(view.layout, symbols);
    if (!is_certain || !std::ranges::includes(known_, symbols) ||
        view.layout.dtype != graph_.tensors[view.tensor].layout.dtype) {
      reads.may_read_more = true;
    } else if (std::ranges::none_of(reads.certain, [&](const View& other) {
                 return same_places(view.layout, other.layout);
               })) {
      reads.certain.push_back(view);
    }
  }

  const graph::Graph& graph_;
  std::vector<bool> updated_;  // By tensor.
  std::vector<bool> maskable_;
  std::set<graph::TensorId> inputs_;
  std::set<int> known_;  // The symbols that the inputs give.
  std::map<graph::TensorId, InputReads> reads_;
};

}  // namespace

std::map<graph::TensorId, InputReads> input_reads(const graph::Graph& graph) {
  return Survey(graph).run();
}

}  // namespace tilefuse::plan
