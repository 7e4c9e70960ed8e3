// Lets Python write down a source graph and its size expressions.

#include "graph/source.h"

#include <nanobind/operators.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/module.h"
#include "graph/indexing.h"
#include "graph/lowerings/lowerings.h"
#include "support/error.h"

namespace nb = nanobind;

namespace tilefuse::bindings {

using graph::Scalar;
using graph::source::Argument;
using graph::source::Graph;
using graph::source::ValueId;
using sym::Expr;

namespace {

// Nearly every size is a plain int, which needs no Python object of ours.
Expr to_expr(nb::handle object) {
  return nb::isinstance<nb::int_>(object) ? Expr(nb::cast<int64_t>(object))
                                          : nb::cast<Expr>(object);
}

sym::Exprs to_exprs(nb::handle sequence) {
  sym::Exprs exprs;
  for (const nb::handle item : sequence) exprs.push_back(to_expr(item));
  return exprs;
}

ValueId add_value(Graph& graph, graph::source::ValueType type) {
  graph.values.push_back(std::move(type));
  return {static_cast<int>(graph.values.size() - 1)};
}

// An expression as nested tuples, for pickle.
nb::tuple state_of(const Expr& expr) {
  nb::list terms;
  for (const sym::Term& term : expr.terms()) {
    nb::list factors;
    for (const sym::AtomPtr& atom : term.factors) {
      TF_CHECK(!atom->has_index);
      const auto [lo, hi] = atom->range;
      factors.append(atom->kind == sym::Atom::Kind::Symbol
                         ? nb::make_tuple(lo, hi, atom->id, atom->hint)
                         : nb::make_tuple(lo, hi, static_cast<int>(atom->fn), atom->a, atom->b));
    }
    terms.append(nb::make_tuple(term.coefficient, factors));
  }
  return nb::make_tuple(expr.offset(), terms);
}

Expr expr_from(const nb::tuple& state) {
  Expr sum = nb::cast<int64_t>(state[0]);
  for (const nb::handle term : state[1]) {
    Expr product = nb::cast<int64_t>(term[0]);
    for (const nb::handle atom : term[1]) {
      const sym::Range range{nb::cast<int64_t>(atom[0]), nb::cast<int64_t>(atom[1])};
      const int which = nb::cast<int>(atom[2]);
      product *= nb::len(atom) == 4 ? Expr::symbol(which, range, nb::cast<int64_t>(atom[3]))
                                    : Expr::call(static_cast<sym::Fn>(which), to_expr(atom[3]),
                                                 to_expr(atom[4]), range);
    }
    sum += product;
  }
  return sum;
}

void bind_expressions(nb::module_& module) {
  nb::class_<Expr>(module, "Expr")
      .def(nb::init<int64_t>())
      .def_static("real", &sym::real)
      .def_static(
          "symbol",
          [](int id, std::optional<int64_t> least, std::optional<int64_t> most, int64_t hint) {
            const sym::Range any;
            return Expr::symbol(id, {least.value_or(any.lo), most.value_or(any.hi)}, hint);
          },
          nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg())
      .def_static("apply",
                  [](std::string_view name, const Expr& a, const Expr& b) {
                    const auto fn = sym::function_named(name);
                    TF_CHECK(fn.has_value(), name);
                    return sym::apply(*fn, a, b);
                  })
      .def("less_equal", &sym::less_equal)
      .def("has_not_wrapped", &sym::has_not_wrapped)
      .def("__getstate__", &state_of)
      .def("__setstate__",
           [](Expr& expr, const nb::tuple& state) { new (&expr) Expr(expr_from(state)); })
      .def("__repr__", [](const Expr& expr) { return cat(expr); });
  module.attr("INDEX_OUT_OF_RANGE") = kIndexOutOfRange;
  module.def("select_from", [](const Expr& length, const Expr& index) {
    const auto [position, is_inside] = graph::select_from(length, index);
    return std::pair(position, is_inside);
  });
  module.def("slice_from",
             [](const Expr& length, const Expr& start, const Expr& end, const Expr& step) {
               const auto [first, count] = graph::slice_from(length, start, end, step);
               return std::pair(first, count);
             });
}

// Reads None, a number, a string, a ValueId, a DType or a list of these. Anything else is Opaque.
Argument to_argument(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<ValueId>(object)) return {nb::cast<ValueId>(object)};
  if (nb::isinstance<nb::bool_>(object))
    return {Scalar{nb::cast<bool>(object) ? 1 : 0, Scalar::Type::Bool}};
  if (int64_t value = 0; nb::isinstance<nb::int_>(object) && nb::try_cast(object, value)) {
    return {Scalar{value}};
  }
  if (nb::isinstance<nb::float_>(object)) {
    return {Scalar{sym::real(nb::cast<double>(object)), Scalar::Type::Real}};
  }
  if (nb::isinstance<nb::str>(object)) return {nb::cast<std::string>(object)};
  if (nb::isinstance<DType>(object)) return {nb::cast<DType>(object)};
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) {
    std::vector<Argument> items;
    for (const nb::handle item : object) items.push_back(to_argument(item));
    return {std::move(items)};
  }
  return {graph::source::Opaque{}};
}

}  // namespace

void bind_source(nb::module_& module) {
  bind_expressions(module);
  module.def("lowered_ops", [] { return graph::lowerings().names(); });
  nb::class_<ValueId>(module, "ValueId")
      .def(nb::init<int>())
      .def_ro("index", &ValueId::index)
      .def("__reduce__", [](ValueId id) {
        return nb::make_tuple(nb::type<ValueId>(), nb::make_tuple(id.index));
      });
  nb::enum_<DType> dtypes(module, "DType");
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    dtypes.value(std::string(name_of(static_cast<DType>(i))).c_str(), static_cast<DType>(i));
  }
  nb::enum_<Scalar::Type>(module, "ScalarType")
      .value("INT", Scalar::Type::Int)
      .value("BOOL", Scalar::Type::Bool)
      .value("REAL", Scalar::Type::Real);

  nb::class_<Graph>(module, "SourceGraph")
      .def(nb::init<>())
      .def_rw("inputs", &Graph::inputs)
      .def_rw("input_names", &Graph::input_names)
      .def_rw("constants", &Graph::constants)
      .def_rw("outputs", &Graph::outputs)
      .def_rw("deterministic", &Graph::deterministic)
      .def("add_none", [](Graph& graph) { return add_value(graph, {}); })
      .def("add_opaque", [](Graph& graph) { return add_value(graph, graph::source::Opaque{}); })
      .def("add_scalar",
           [](Graph& graph, nb::handle value, Scalar::Type type) {
             return add_value(graph, Scalar{to_expr(value), type});
           })
      .def("add_tensor",
           [](Graph& graph, DType dtype, int gpu, nb::handle sizes, nb::handle strides,
              nb::handle offset) {
             const Device device = gpu < 0 ? Device{} : Device{Device::Kind::Cuda, gpu};
             return add_value(
                 graph, graph::source::TensorType{
                            {dtype, to_exprs(sizes), to_exprs(strides), to_expr(offset)}, device});
           })
      .def("add_op",
           [](Graph& graph, std::string name, std::vector<std::string> parameters,
              std::vector<bool> optional, bool is_view, bool aliases, bool has_effect) {
             graph.ops.push_back({std::move(name), std::move(parameters), std::move(optional),
                                  is_view, aliases, has_effect});
             return graph.ops.size() - 1;
           })
      .def(
          "set_origin",
          [](Graph& graph, std::string file, int line, std::string path, bool masks) {
            TF_CHECK(!graph.calls.empty());
            graph.calls.back().origin = {std::move(file), line, std::move(path)};
            graph.calls.back().masks = masks;
          },
          "Of the last call.")
      .def("add_call", [](Graph& graph, int op, const nb::list& arguments,
                          std::vector<ValueId> operands, std::vector<ValueId> mutated,
                          std::vector<ValueId> results) {
        graph.calls.push_back({op, std::get<std::vector<Argument>>(to_argument(arguments).value),
                               std::move(operands), std::move(mutated), std::move(results)});
        return graph.calls.size() - 1;
      });
}

}  // namespace tilefuse::bindings
