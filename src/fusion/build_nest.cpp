// Turns a finished group into straight-line code.

#include <algorithm>

#include "fusion/body_builder.h"
#include "fusion/group.h"
#include "support/overloaded.h"
#include "symbolic/analysis.h"

namespace tilefuse::fusion {
namespace {

class NestBuilder {
 public:
  NestBuilder(const graph::Graph& graph, const Group& group)
      : graph_(graph), group_(group), values_(group.instances().size(), -1) {}

  Nest run() {
    nest_.device = graph_.tensors[graph_.nodes[group_.root()].result().tensor].device;
    nest_.axes = group_.axes();
    // Stores come last, so that every load sees memory as it was.
    std::vector<Statement> stores;
    for (int i = static_cast<int>(values_.size()); i-- > 0;) {
      if (group_.instances()[i].stored) stores.push_back(store(i));
    }
    nest_.body.insert(nest_.body.end(), stores.begin(), stores.end());
    return std::move(nest_);
  }

 private:
  const graph::Node& node_of(int i) const { return graph_.nodes[group_.instances()[i].node]; }

  void note_span(const Expr& span) {
    if (std::ranges::count(nest_.spans, span) == 0) nest_.spans.push_back(span);
  }

  int operand(int i, int position) {
    const int producer = group_.instances()[i].operands[position];
    if (producer >= 0) return value(producer);
    const graph::View& view = node_of(i).operand(position);
    const Use use{i, position};
    if (group_.condition(use) == 0) return body_.add({Evaluate{}, view.layout.dtype});
    note_span(view.layout.span());
    return body_.add(
        {Load{view.tensor, group_.offset(use), group_.condition(use)}, view.layout.dtype});
  }

  // Resolves an instance's lookups, and returns its last operand.
  int look_up(int i) {
    const Instance& instance = group_.instances()[i];
    const graph::Loop& loop = *node_of(i).loop();
    const int count = static_cast<int>(loop.lookups().size());
    for (int k = 0; k < count; ++k) {
      // An axis of length 1 leaves no index to name, but is checked all the same.
      const sym::Atom* index = instance.index[loop.domain.size() + k].atom();
      const int id = index != nullptr ? index->id : -1;
      const int found = operand(i, k);
      nest_.body.push_back(
          {Resolve{id, loop.lookups()[k], instance.condition}, DType::I64, {found}});
    }
    return operand(i, count);
  }

  int value(int i) {
    if (values_[i] >= 0) return values_[i];
    const Instance& instance = group_.instances()[i];
    const graph::Node& node = node_of(i);
    const DType dtype = node.result().layout.dtype;
    note_span(sym::product(node.loop()->domain));
    const auto here = [&](const Expr& expr) {
      return sym::recombine(sym::substitute(expr, instance.index));
    };
    const auto operands = [&] {
      std::vector<int> all;
      all.reserve(node.operands.size());
      for (int k = 0; k < node.operands.size(); ++k) all.push_back(operand(i, k));
      return all;
    };
    return values_[i] = std::visit(
               Overloaded{
                   [&](const graph::Fill& fill) {
                     return body_.add({Evaluate{{here(fill.value.value), fill.value.type}}, dtype});
                   },
                   [&](const graph::Map& map) {
                     std::vector<int> all = operands();
                     if (map.op == ScalarOp::Cast && nest_.body[all[0]].dtype == dtype)
                       return all[0];
                     const Expr raises = map.op == ScalarOp::Divisor ? instance.condition : 1;
                     return body_.add({Apply{map.op, raises}, dtype, all});
                   },
                   [&](const graph::Choose& choose) {
                     const Expr condition = here(choose.condition);
                     if (condition.constant()) return operand(i, condition == 1 ? 0 : 1);
                     return body_.add({Choose{condition}, dtype, operands()});
                   },
                   [&](const graph::Reduce& reduce) {
                     return body_.add({Reduce{reduce.op}, dtype, operands()});
                   },
                   [&](const graph::Scan& scan) {
                     return body_.add({Scan{scan.op}, dtype, operands()});
                   },
                   [&](const graph::Gather&) { return look_up(i); },
                   [&](const graph::Scatter&) { return look_up(i); },
               },
               node.loop()->form);
  }

  Statement store(int i) {
    const Instance& instance = group_.instances()[i];
    const graph::View& result = node_of(i).result();
    note_span(result.layout.span());
    Store op{result.tensor, group_.store_offset(instance), 1};
    if (const auto* scatter = node_of(i).loop()->as<graph::Scatter>()) {
      op.condition = sym::substitute(scatter->condition, instance.index);
      op.combine = scatter->combine;
    }
    const int stored = value(i);
    return {op, nest_.body[stored].dtype, {stored}};
  }

  const graph::Graph& graph_;
  const Group& group_;
  Nest nest_;
  std::vector<int> values_;  // By instance.
  BodyBuilder body_{nest_.body};
};

}  // namespace

Nest Group::build() const { return NestBuilder(*graph_, *this).run(); }

}  // namespace tilefuse::fusion
