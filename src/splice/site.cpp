#include "splice/site.h"

#include <algorithm>
#include <limits>

#include "fusion/reindex.h"
#include "schedule/emitter.h"
#include "splice/rounding.h"
#include "symbolic/analysis.h"
#include "tile/rewrite.h"

namespace tilefuse::splice {
namespace {

using fusion::Statement;
using runtime::Specialize;
using tile::IntPredicate;
using tile::OpKind;
using tile::Scalar;
using tile::Value;

/// Converts between types that memory does not tell apart.
Value reinterpret(tile::Builder& b, Value value, Scalar to) {
  const Scalar from = b.type(value).scalar;
  if (from == to) return value;
  if (from == Scalar::I1) return reinterpret(b, b.convert(OpKind::ExtUI, value, Scalar::I8), to);
  if (to != Scalar::I1) return b.convert(OpKind::Bitcast, value, to);
  const Value byte = reinterpret(b, value, Scalar::I8);
  return b.compare(IntPredicate::Ne, byte, b.integer(Scalar::I8, 0));
}

// Indices have 32 bits, as the kernel's own usually do, if that is enough at the likely sizes.
Scalar choose_index_type(const Site& site, Premises& premises) {
  Exprs conditions;
  const auto note = [&](const Expr& expr) {
    conditions.push_back(sym::less(magnitude(expr), std::numeric_limits<int32_t>::max()));
  };
  const auto note_all = [&](const Expr& expr) {
    note(expr);
    sym::for_each_atom(expr, [&](const sym::Atom& atom) {
      if (!atom.has_index) return;
      note(atom.a);
      note(atom.b);
    });
  };
  for (const Statement& statement : site.nest.body) {
    if (statement.as<fusion::Evaluate>() == nullptr) fusion::for_each_expr(statement, note_all);
  }
  for (const auto& [axis, value] : site.chart.coordinates()) note_all(value);
  for (const Axis& axis : site.nest.axes) note(axis.extent);
  note_all(site.position);
  note(site.count);
  const bool is_likely =
      std::ranges::all_of(conditions, [](const Expr& c) { return c.hint() != 0; });
  return is_likely && premises.assume(conditions) ? Scalar::I32 : Scalar::I64;
}

class SiteEmitter final : public schedule::Emitter {
 public:
  SiteEmitter(const graph::Graph& graph, const Site& site, tile::Builder& builder,
              Scalar index_type)
      : Emitter(graph, site.nest, builder, index_type), graph_(graph), site_(site) {}

  using Emitter::arguments;

  void enter(Value mask) {
    const tile::Shape& shape = site_.access.type.shape;
    for (int axis = 0; axis < 3; ++axis) bind(kFirstProgram + axis, b().program_id(axis));
    for (const auto& [counter, lower, step] : site_.access.domain.loops) {
      const Value distance = b().apply(OpKind::SubI, {counter, lower});
      bind(kFirstTrip + counter.id, b().apply(OpKind::DivSI, {distance, step}));
    }
    for (int axis = 0; axis < shape.size(); ++axis) {
      Value lane = b().make_range(shape[axis]);
      for (int other = 0; other < shape.size(); ++other) {
        if (other != axis) lane = b().expand_dims(lane, other);
      }
      bind(kFirstLane + axis, lane);
    }
    for (const auto& [axis, position] : site_.chart.coordinates()) bind(axis.id, index(position));

    mask_ = mask;
    if (site_.is_inside) return;
    // A kernel may read past the end of a tensor and discard what it gets.
    const Value position = index(site_.position);
    mask_ = both(mask_, b().compare(IntPredicate::Sge, position, index(0)));
    mask_ = both(mask_, b().compare(IntPredicate::Slt, position, index(site_.count)));
  }

  void emit(int statement) {
    current_ = statement;
    if (const auto given = site_.given.find(statement); given != site_.given.end()) {
      provide(statement, given->second);
    } else {
      value(statement);
    }
  }

  void copy(const Pointwise::Borrowed& borrowed, tile::Function& into) {
    const tile::Function& from = borrowed.body().function();
    const tile::Shape& shape = site_.access.type.shape;
    tile::ValueMap map;
    for (const auto& [input, statement] : borrowed.inputs) {
      map.set(input, b().broadcast(value(statement), shape));
    }
    for (const size_t position : borrowed.ops) {
      const tile::Op& op = from.body.blocks[0].ops[position];
      if (op.kind == OpKind::Splat || op.kind == OpKind::Broadcast) {
        map.set(op.results[0], map(op.operands[0]));
        continue;
      }
      const Value result = into.add_value(from.type(op.results[0]).with_shape(shape));
      tile::Attributes attrs = op.attrs;
      // These describe the lanes of the tile that it was written for.
      for (const char* hint : {"tt.divisibility", "tt.contiguity", "tt.constancy"})
        attrs.erase(hint);
      b().insert({op.kind, map(op.operands), {result}, std::move(attrs)});
      map.set(op.results[0], result);
    }
    for (const auto& [output, statement] : borrowed.outputs) define(statement, map(output));
  }

  Value stored_by(int statement) {
    const Value stored = value(nest().body[statement].operands[0]);
    return b().broadcast(reinterpret(b(), stored, site_.access.type.scalar),
                         site_.access.type.shape);
  }

 private:
  void provide(int statement, Value known) {
    define(statement, reinterpret(b(), known, tile::scalar_of(nest().body[statement].dtype)));
  }

  Value fold(int /*statement*/) override { TF_FAIL("a reduction is not pointwise"); }

  Value in_bounds(const std::vector<int>& axes) override {
    if (!needs_no_full_tile(axes)) return mask_;
    Value inside;
    for (const auto& [axis, position] : site_.chart.coordinates()) {
      if (std::ranges::count(axes, axis.id) == 0) continue;
      inside = both(inside, b().compare(IntPredicate::Slt, index(position), index(axis.extent)));
    }
    return inside;
  }

  // A bias is loaded as one row of a tile, if its own coordinates keep it inside its tensor.
  bool needs_no_full_tile(const std::vector<int>& axes) const {
    const Statement& statement = nest().body[current_];
    const auto* load = statement.as<fusion::Load>();
    if (load == nullptr || !needs(current_).empty()) return false;
    const auto varies_along = [&](int lane) {
      return site_.access.type.shape[lane - kFirstLane] == 1 ||
             std::ranges::count(axes, lane) > 0 ||
             std::ranges::any_of(site_.chart.coordinates(), [&](const Chart::Coordinate& c) {
               return std::ranges::count(axes, c.axis.id) > 0 && sym::uses_index(c.value, lane);
             });
    };
    bool fills_tile = true;
    for (int i = 0; i < site_.access.type.rank(); ++i) fills_tile &= varies_along(kFirstLane + i);
    const graph::Layout& whole = graph_.tensors[load->tensor].layout;
    return !fills_tile && whole.dtype == statement.dtype &&
           sym::prove_less_equal(0, load->offset) && sym::prove_less(load->offset, whole.span());
  }

  const graph::Graph& graph_;
  const Site& site_;
  Value mask_;
  int current_ = 0;
};

// The position of the kernel's operand for an argument, which is added if there is none.
int operand_for(const graph::Graph& graph, Kernel& kernel, const schedule::Argument& argument) {
  using Kind = schedule::Argument::Kind;
  const bool is_pointer = argument.kind == Kind::Pointer;
  const bool is_real = argument.kind == Kind::Real;
  const bool addresses = is_pointer || argument.kind == Kind::Size;
  const Specialize specialize =
      addresses && !kernel.launch.device.is_cpu() ? Specialize::Alignment : Specialize::Nothing;
  for (int i = 0; i < kernel.operands.size(); ++i) {
    const auto* view = std::get_if<graph::View>(&kernel.operands[i]);
    const auto* number = std::get_if<graph::Scalar>(&kernel.operands[i]);
    const bool is_same = is_pointer ? view != nullptr &&
                                          graph.memory_of(view->tensor) == argument.tensor &&
                                          view->layout.offset == 0
                                    : number != nullptr && number->value == argument.value &&
                                          (number->type == graph::Scalar::Type::Real) == is_real;
    if (is_same && kernel.launch.arguments[i].specialize == specialize) return i;
  }
  using Type = graph::Scalar::Type;
  kernel.operands.push_back(is_pointer
                                ? graph::Value(graph.whole(argument.tensor))
                                : graph::Scalar{argument.value, is_real ? Type::Real : Type::Int});
  kernel.launch.arguments.push_back({.specialize = specialize});
  return static_cast<int>(kernel.operands.size()) - 1;
}

runtime::ParamType param_type(const tile::Type& type) {
  using runtime::ParamType;
  if (type.is_pointer()) return ParamType::Pointer;
  if (type.scalar == Scalar::F64) return ParamType::F64;
  return type.scalar == Scalar::I32 ? ParamType::I32 : ParamType::I64;
}

}  // namespace

Site::Site(const Pointwise& neighbour, int statement, const Access& access)
    : access(access), chart(access), nest(neighbour.nest) {
  const Expr anchor = offset(statement);
  const sym::LinearForm form = sym::linear_form(anchor);
  graph::Layout reached;
  for (const Axis& axis : nest.axes) {
    reached.sizes.push_back(axis.extent);
    reached.strides.push_back(form.stride_of(axis.index()));
  }
  Exprs point;
  for (const Axis& axis : nest.axes) point.push_back(axis.index());
  const auto order = graph::dense_order(reached);
  if (!order || form.base + reached.offset_of(point) != anchor) {
    refuse("it does not go through the tensor one element at a time, each once and with no gaps");
  }
  if (size_of(nest.body[statement].dtype) != access.bytes()) {
    refuse("it and the kernel see the tensor as elements of different sizes");
  }
  first = form.base;
  count = reached.numel();
  position = chart(access.offset) - first;

  Exprs extents;
  for (const int axis : *order) extents.push_back(reached.sizes[axis]);
  const Exprs digits = sym::unflatten(position, extents);
  fusion::IndexValues values;
  for (size_t i = 0; i < digits.size(); ++i) values[nest.axes[(*order)[i]].id] = digits[i];
  const auto restate = [&](Expr& expr) {
    // What moves with the anchor needs no digits.
    const Expr shift = expr - anchor;
    expr = !shift.has_index() && expr.has_index() ? shift + first + position
                                                  : fusion::reindex(expr, values);
  };
  for (Statement& each : nest.body) fusion::for_each_expr(each, restate);
  nest.axes = access.domain.variables;
  for (const auto& [axis, value] : chart.coordinates()) nest.axes.push_back(axis);
  is_inside = sym::prove_less_equal(0, position) && sym::prove_less(position, count);
}

Value emit_site(const graph::Graph& graph, Kernel& kernel, int config, const Pointwise& neighbour,
                const Site& site, tile::Builder& builder, Value mask, Premises& premises,
                std::optional<int> result) {
  Kernel::Body& body = kernel.bodies[config];
  std::vector<tile::Op> ops;
  tile::Builder inner(body.function(), ops);
  inner.set_location(site.access.op->location);
  SiteEmitter emitter(graph, site, inner, choose_index_type(site, premises));
  emitter.enter(mask);

  const int count = static_cast<int>(site.nest.body.size());
  const int borrowed_at = neighbour.borrowed ? neighbour.borrowed->outputs[0].second : count;
  for (int i = 0; i < count; ++i) {
    if (i == borrowed_at) emitter.copy(*neighbour.borrowed, body.function());
    if (site.nest.body[i].as<fusion::Store>() == nullptr || site.stores.contains(i))
      emitter.emit(i);
  }
  const Value value = result ? emitter.stored_by(*result) : Value{};

  if (!neighbour.borrowed) keep_rounding(ops);
  for (tile::Op& op : ops) builder.insert(std::move(op));
  for (const schedule::Argument& argument : emitter.arguments()) {
    const Value param = body.function().params()[body.text.params.size()];
    body.text.params.push_back(
        {operand_for(graph, kernel, argument), param_type(inner.type(param))});
  }
  return value;
}

}  // namespace tilefuse::splice
