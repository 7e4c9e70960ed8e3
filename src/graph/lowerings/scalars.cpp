// Ops between tensors and the numbers that the host knows.

#include "graph/lowerings/scalars.h"

#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

Results item(const Call& c) {
  const auto* result = std::get_if<Scalar>(&c.result_type(0));
  decline_if(result == nullptr, "its result is not a number");
  // PyTorch may know the value already. It knows an integer from a `torch._check`, whose test it
  // then takes for true, so that one is read for the runtime to compare.
  const sym::Atom* atom = result->value.atom();
  const bool is_symbol = atom != nullptr && atom->kind == sym::Atom::Kind::Symbol;
  if (is_symbol || result->type != Scalar::Type::Real) {
    c.b.add_node({ReadScalar{}, {c[0].tensor_in_place().view}, {*result}});
  }
  return {};
}

// A flag that is false makes an index that is out of range.
Indexer guard(const Val& condition, const std::string& message) {
  return {!condition, {1, false, message}};
}

// The kernel does the checking, so a GPU is not waited for. Unlike other nodes, a scatter is
// generated even if its result is unused.
Results assert_async(const Call& c) {
  const std::string message = c["assert_msg"].is_none() || c["assert_msg"].text().empty()
                                  ? "Expected a tensor with one nonzero value, but got zero"
                                  : c["assert_msg"].text();
  const Val holds = c[0].to(DType::Bool);
  decline_if(holds.layout().numel() != 1, "its operand is not one element");
  c.b.scatter(c.b.uninitialized({DType::Bool}), holds, {guard(holds, message)},
              [](const Exprs&, const Exprs&) { return Exprs{}; });
  c.b.graph().nodes.back().has_effect = true;
  return {};
}

void check_match(const Call& c, const Expr& matches) {
  decline_if(matches == 0, "the sizes of its operands do not match");
  check(c, matches, "shape mismatch: the sizes of the operands do not match");
}

}  // namespace

void check(const Call& c, const Expr& condition, const std::string& message) {
  if (condition == 1) return;
  c.b.add_node({.op = Check{message},
                .operands = {Scalar{condition, Scalar::Type::Bool}},
                .has_effect = true});
}

void check_sizes(const Call& c, const Exprs& given, const Exprs& wanted) {
  if (given.size() != wanted.size()) return check_match(c, 0);
  for (size_t k = 0; k < given.size(); ++k) check_match(c, sym::equal(given[k], wanted[k]));
}

void check_broadcast(const Call& c, const Exprs& given, const Exprs& wanted) {
  for (size_t k = 1; k <= given.size(); ++k) {
    const Expr& size = given[given.size() - k];
    const Expr other = k <= wanted.size() ? wanted[wanted.size() - k] : 1;
    check_match(c, sym::max(sym::equal(size, other), sym::equal(size, 1)));
  }
}

Val checked(const Val& x, const Val& condition, const std::string& message) {
  return x.builder->gather(x, x.sizes(), {guard(condition, message)},
                           [](const Exprs& i, const Exprs&) { return i; });
}

void add_scalars(Registry& r) {
  r.add("aten._local_scalar_dense", item);
  r.add("aten._assert_scalar", [](const Call& c) {
    check(c, 1 - sym::equal(c[0].size(), 0), c[1].text());
    return Results{};
  });
  r.add("aten._assert_async", assert_async);
  // These tell PyTorch's tracer what it has already acted on.
  r.add({"aten.sym_constrain_range", "aten.sym_constrain_range_for_size",
         "aten._assert_tensor_metadata"},
        [](const Call&) { return Results{}; });
}

}  // namespace tilefuse::graph
