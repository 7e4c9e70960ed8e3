#include "splice/pointwise.h"

#include <algorithm>

#include "splice/cover.h"
#include "splice/rounding.h"
#include "symbolic/analysis.h"
#include "tile/dead_code.h"

namespace tilefuse::splice {
namespace {

using fusion::Statement;
using tile::Op;
using tile::OpKind;
using tile::Value;

DType dtype_of(tile::Scalar scalar) {
  for (const DType dtype :
       {DType::Bool, DType::I8, DType::I16, DType::I32, DType::I64, DType::F8E4M3, DType::F8E5M2,
        DType::F16, DType::BF16, DType::F32, DType::F64}) {
    if (tile::scalar_of(dtype) == scalar) return dtype;
  }
  refuse("it computes in ", name_of(scalar));
}

/// Restates a kernel whose every lane works by itself as a Nest over the elements that it writes.
class Borrower {
 public:
  Borrower(const graph::Graph& graph, const Kernel& kernel, int config, Premises& premises)
      : graph_(graph),
        kernel_(kernel),
        body_(kernel.bodies[config]),
        premises_(premises),
        tracer_(graph, kernel, config, premises) {}

  void run(fusion::Nest& nest, Pointwise::Borrowed& borrowed) {
    const std::vector<Op>& ops = body_.function().body.blocks[0].ops;
    for (const Op& op : ops) {
      const bool is_harmless = op.kind == OpKind::Store || op.kind == OpKind::Assume;
      require(op.regions.empty() && (is_harmless || !tile::has_effect(op)));
    }
    find_accesses();
    for (const Access& store : stores_) need(store.op->operands[1]);
    for (size_t i = 0; i < ops.size(); ++i) {
      if (copied_.contains(&ops[i])) borrowed.ops.push_back(i);
    }
    borrowed.inputs = inputs_;
    for (const Access& store : stores_) {
      const int result = add({fusion::Evaluate{}, dtype_of(store.type.scalar)});
      borrowed.outputs.emplace_back(store.op->operands[1], result);
    }
    for (size_t i = 0; i < stores_.size(); ++i) {
      const int result = borrowed.outputs[i].second;
      add({fusion::Store{stores_[i].tensor, place(stores_[i].offset), 1},
           nest_.body[result].dtype,
           {result}});
    }
    nest_.device = kernel_.launch.device;
    nest = std::move(nest_);
  }

 private:
  static void require(bool holds) {
    if (!holds) refuse("it is not elementwise");
  }

  void find_accesses() {
    const Footprint footprint = footprint_of(graph_, kernel_, body_);
    for (const TensorId memory : footprint.written) {
      const std::vector<Access> all = tracer_.accesses(memory);
      const Access& store = all.back();
      require(store.is_store());
      for (const Access& load : std::span(all).first(all.size() - 1)) {
        require(!load.is_store() && load.offset == store.offset && coincide(load, store));
      }
      stores_.push_back(store);
    }
    require(!stores_.empty());
    for (const TensorId memory : footprint.read) {
      for (const Access& access : tracer_.accesses(memory)) accesses_.emplace(access.op, access);
    }

    chart_.emplace(stores_[0]);
    Exprs conditions;
    const auto box = box_of(stores_[0], *chart_, conditions);
    require(box.has_value());
    nest_.axes = *box;
    for (const Access& store : stores_) {
      const Expr offset = place(store.offset);
      require(coincide(store, stores_[0]) &&
              is_dense(offset - sym::linear_form(offset).base, *box, conditions));
    }
    require(premises_.assume(conditions));
  }

  bool is_in_box(const Expr& expr) const {
    bool inside = true;
    sym::for_each_atom(expr, [&](const sym::Atom& atom) {
      inside &= atom.kind != sym::Atom::Kind::Index ||
                std::ranges::count(nest_.axes, atom.id, &Axis::id) > 0;
    });
    return inside;
  }

  Expr place(const Expr& offset) const {
    Expr mapped = (*chart_)(offset);
    require(is_in_box(mapped));
    return mapped;
  }

  int add(Statement statement) {
    nest_.body.push_back(std::move(statement));
    return static_cast<int>(nest_.body.size()) - 1;
  }

  void need(Value value) {
    if (!seen_.insert(value.id).second) return;
    const tile::Type& type = body_.function().type(value);
    require(!type.is_pointer());
    const auto provide = [&](auto op) {
      inputs_.emplace_back(value, add({std::move(op), dtype_of(type.scalar)}));
    };
    const Op* op = tracer_.definition(value);
    if (op == nullptr) {
      const std::vector<Value>& params = body_.function().params();
      const int operand =
          body_.text.params[std::ranges::find(params, value) - params.begin()].argument;
      return provide(fusion::Evaluate{std::get<graph::Scalar>(kernel_.operands[operand])});
    }
    if (const auto number = tracer_.integer(value); number && is_in_box((*chart_)(*number))) {
      return provide(fusion::Evaluate{{(*chart_)(*number)}});
    }
    if (op->kind == OpKind::Load) {
      // No lane that is stored may have been masked off here.
      const Access& load = accesses_.at(op);
      require(load.domain.is_exact);
      for (const Expr& condition : load.domain.conditions) {
        const Expr holds = sym::less_equal(0, (*chart_)(condition));
        require(!holds.has_index() && premises_.assume({holds}));
      }
      return provide(fusion::Load{load.tensor, place(load.offset), 1});
    }
    require(info(op->kind).elementwise || op->kind == OpKind::Constant ||
            op->kind == OpKind::Splat || op->kind == OpKind::Broadcast);
    for (const Value operand : op->operands) need(operand);
    copied_.insert(op);
  }

  const graph::Graph& graph_;
  const Kernel& kernel_;
  const Kernel::Body& body_;
  Premises& premises_;
  Tracer tracer_;
  std::vector<Access> stores_;
  std::map<const Op*, Access> accesses_;
  std::optional<Chart> chart_;
  fusion::Nest nest_;
  std::set<int> seen_;
  std::set<const Op*> copied_;
  std::vector<std::pair<Value, int>> inputs_;
};

}  // namespace

bool Pointwise::may_raise() const {
  return std::ranges::any_of(nest.body, [](const Statement& statement) {
    const auto* apply = statement.as<fusion::Apply>();
    return statement.as<fusion::Resolve>() != nullptr ||
           (apply != nullptr && apply->op == graph::ScalarOp::Divisor);
  });
}

int Pointwise::cost() const {
  int total = borrowed ? static_cast<int>(borrowed->ops.size()) : 0;
  for (const Statement& statement : nest.body) {
    if (const auto* apply = statement.as<fusion::Apply>()) total += info(apply->op).cost;
  }
  return total;
}

Pointwise pointwise_of(const fusion::Nest& nest) {
  if (std::ranges::any_of(nest.axes, &Axis::reduced)) refuse("it is a reduction or a scan");
  for (const Statement& statement : nest.body) {
    if (statement.as<fusion::Reduce>() != nullptr || statement.as<fusion::Scan>() != nullptr) {
      refuse("it is a reduction or a scan");
    }
    const auto* store = statement.as<fusion::Store>();
    if (store == nullptr) continue;
    // Points that write one element do so in an order.
    const bool collides = std::ranges::any_of(nest.body, [&](const Statement& other) {
      const auto* resolve = other.as<fusion::Resolve>();
      return resolve != nullptr && (resolve->id < 0 || sym::uses_index(store->offset, resolve->id));
    });
    if (store->combine || collides) refuse("it is a scatter");
  }
  return {nest};
}

Pointwise pointwise_of(Context& context, Kernel kernel) {
  // Any config that may run gives the answer.
  const auto& configs = kernel.launch.configs;
  const auto chosen = std::ranges::max_element(configs, {}, [](const auto& config) {
    return std::pair(config.enabled.hint() != 0, config.enabled == 1);
  });
  const int config = static_cast<int>(chosen - configs.begin());
  Premises premises(context, /*expected=*/true);
  premises.require(chosen->enabled, "none of its configs can run");

  Pointwise result{.borrowed = Pointwise::Borrowed{.config = config}};
  Borrower(context.graph(), kernel, config, premises).run(result.nest, *result.borrowed);
  for (const auto& [value, statement] : result.borrowed->outputs) {
    round_products(kernel.bodies[config].function(), value);
  }
  std::ranges::copy(premises.conditions(), std::back_inserter(kernel.conditions));
  std::ranges::copy(premises.checks(), std::back_inserter(kernel.checks));
  result.borrowed->kernel = std::move(kernel);
  return result;
}

}  // namespace tilefuse::splice
