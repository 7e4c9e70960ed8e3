// The part of Tracer that says where and when ops run.

#include "splice/accesses.h"

#include <algorithm>

#include "symbolic/analysis.h"

namespace tilefuse::splice {
namespace {

using tile::Op;
using tile::OpKind;

void split_minimum(const Expr& expr, Exprs& parts) {
  const sym::Atom* atom = expr.atom();
  if (atom == nullptr || !atom->has_index || !atom->is_call(sym::Fn::Min)) {
    return parts.push_back(expr);
  }
  split_minimum(atom->a, parts);
  split_minimum(atom->b, parts);
}

void add_conditions(Domain& domain, const Exprs& conditions) {
  for (const Expr& condition : conditions) {
    if (sym::prove_less_equal(0, condition)) continue;
    if (std::ranges::count(domain.conditions, condition) > 0) continue;
    domain.conditions.push_back(condition);
  }
}

}  // namespace

bool coincide(const Access& a, const Access& b) {
  return a.block == b.block && a.type.shape == b.type.shape && a.domain.is_exact &&
         b.domain.is_exact && std::ranges::is_permutation(a.domain.conditions, b.domain.conditions);
}

Tracer::Tracer(const graph::Graph& graph, const Kernel& kernel, int config, Premises& premises)
    : graph_(graph),
      kernel_(kernel),
      config_(config),
      body_(kernel.bodies[config]),
      function_(body_.function()),
      premises_(premises),
      effects_(tile::effects_of(body_.module)),
      definitions_(function_.types.size()),
      owners_(function_.types.size()) {
  survey(nullptr, function_.body);
}

void Tracer::survey(const Op* parent, const tile::Region& region) {
  const tile::Block& block = region.blocks.front();
  for (const tile::Value arg : block.args) owners_[arg.id] = parent;
  for (const Op& op : block.ops) {
    const int order = static_cast<int>(places_.size());
    places_[&op] = {parent, &block, order};
    for (const tile::Value result : op.results) definitions_[result.id] = &op;
    for (const tile::Region& inner : op.regions) survey(&op, inner);
  }
}

std::vector<Access> Tracer::accesses(TensorId memory) {
  std::map<int, const Op*> ops;
  for (int i = 0; i < effects_.accessors.size(); ++i) {
    const graph::View* view = kernel_.view_of(body_, i);
    if (view == nullptr || graph_.memory_of(view->tensor) != memory) continue;
    for (const Op* op : effects_.accessors[i]) ops[places_.at(op).order] = op;
  }
  std::vector<Access> found;
  for (const auto& [order, op] : ops) {
    found.push_back(access(*op));
    if (found.back().bytes() != found.front().bytes()) {
      refuse("the kernel accesses the tensor as elements of two sizes");
    }
  }
  return found;
}

Access Tracer::access(const Op& op) {
  const std::string line = body_.module.describe(op.location);
  const std::string where = line.empty() ? "" : cat(" (", line.substr(line.rfind('/') + 1), ')');
  if ((op.kind != OpKind::Load && op.kind != OpKind::Store) || op.attrs.has("isVolatile")) {
    refuse("the kernel's access of the tensor is atomic or volatile", where);
  }
  const std::optional<Traced> pointer = trace(op.operands[0]);
  const tile::Type type = function_.type(op.operands[0]).pointee();
  if (!pointer || pointer->param < 0 || type.is_pointer()) {
    refuse("an address depends on data, or on arithmetic that cannot be followed", where);
  }
  const graph::View& view = *kernel_.view_of(body_, pointer->param);
  const Place& place = places_.at(&op);
  Access access{&op,         place.block, place.order,
                view.tensor, type,        view.layout.offset + pointer->value,
                domain(op)};
  if (access.bytes() != size_of(view.layout.dtype)) {
    refuse("the kernel reinterprets the tensor's elements", where);
  }
  for (int axis = 0; axis < type.rank(); ++axis) {
    access.domain.variables.push_back({kFirstLane + axis, type.shape[axis]});
  }
  if (const size_t position = access.is_store() ? 2 : 1; position < op.operands.size()) {
    const Mask lanes = mask(op.operands[position]);
    add_conditions(access.domain, lanes.conditions);
    access.domain.is_exact &= lanes.is_exact;
  }
  return access;
}

Axis Tracer::program(int axis) {
  const Expr& extent = kernel_.launch.configs[config_].grid[axis];
  premises_.require(sym::less_equal(0, extent), "the grid is empty");
  return {kFirstProgram + axis, extent};
}

Domain Tracer::domain(const Op& op) {
  const Place& place = places_.at(&op);
  if (place.parent == nullptr) return {.variables = {program(0), program(1), program(2)}};
  const Op& parent = *place.parent;
  Domain inside = domain(parent);
  if (parent.kind == OpKind::If) {
    const Mask taken = mask(parent.operands[0], place.block == parent.regions[0].blocks.data());
    add_conditions(inside, taken.conditions);
    inside.is_exact &= taken.is_exact;
  } else if (parent.kind != OpKind::For || !enter_loop(parent, inside)) {
    inside.is_exact = false;
  }
  return inside;
}

bool Tracer::enter_loop(const Op& loop, Domain& domain) {
  const auto lower = observe(loop.operands[0]);
  const auto upper = observe(loop.operands[1]);
  const auto step = observe(loop.operands[2]);
  if (!lower || !upper || !step || step->has_index() || loop.attrs.has("unsignedCmp")) return false;
  premises_.require(sym::less(0, *step), "a loop does not advance");
  if (const int bits = bit_width(function_.type(loop.operands[0]).scalar); bits < 64) {
    premises_.require(sym::less(magnitude(*upper) + magnitude(*lower) + *step, 1LL << (bits - 1)),
                      "a loop's counter may overflow");
  }

  // A bound at a fixed distance gives the number of trips. Any other is a condition on them.
  Exprs bounds;
  split_minimum(*upper, bounds);
  const auto fixed = std::ranges::find_if(bounds, [&](const Expr& bound) {
    return !(bound - *lower).has_index() && (bound - *lower).hint() >= 0;
  });
  const Expr length = fixed != bounds.end() ? *fixed - *lower : magnitude(*upper - *lower);
  if (fixed != bounds.end()) bounds.erase(fixed);
  premises_.require(sym::less_equal(0, length), "a loop never runs");

  const tile::Value counter = loop.regions[0].blocks[0].args[0];
  const Axis trips{kFirstTrip + counter.id, sym::ceil_div(length, *step)};
  for (Expr& bound : bounds) bound = bound - 1 - *lower - *step * trips.index();
  add_conditions(domain, bounds);
  domain.variables.push_back(trips);
  domain.loops.push_back({counter, loop.operands[0], loop.operands[2]});
  return true;
}

}  // namespace tilefuse::splice
