#include "graph/builder.h"

#include <algorithm>
#include <limits>

#include "support/error.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

std::vector<Lookup> lookups_of(const std::vector<Indexer>& indexers) {
  std::vector<Lookup> lookups;
  lookups.reserve(indexers.size());
  for (const Indexer& indexer : indexers) lookups.push_back(indexer.lookup);
  return lookups;
}

}  // namespace

Exprs lookup_indices(const std::vector<Indexer>& indexers, size_t rank) {
  Exprs values;
  for (const Indexer& indexer : indexers) {
    values.push_back(Expr::index(static_cast<int>(rank + values.size()), indexer.lookup.bound));
  }
  return values;
}

Device Val::device() const { return builder->graph().tensors[view.tensor].device; }

void Builder::begin(int source, Device device) {
  source_ = source;
  device_ = device;
}

void Builder::add_node(Node node) {
  node.source = source_;
  graph_.nodes.push_back(std::move(node));
}

void Builder::replace_by_copy(Node node, const Val& value) {
  const Exprs& sizes = node.result().layout.sizes;
  node.op = Loop{Map{}, sizes, {sym::indices(sizes)}};
  node.operands = {value.view};
  add_node(std::move(node));
}

void Builder::rewind(Mark mark) {
  for (size_t i = mark.tensors; i < graph_.tensors.size(); ++i) {
    if (const auto old = graph_.tensors[i].overwrites) successors_[*old] = -1;
  }
  std::erase_if(seeds_, [&](TensorId seed) { return seed >= mark.tensors; });
  graph_.nodes.resize(mark.nodes);
  graph_.tensors.resize(mark.tensors);
}

View Builder::current(View view) const {
  while (view.tensor < successors_.size() && successors_[view.tensor] >= 0) {
    view.tensor = successors_[view.tensor];
  }
  return view;
}

View Builder::overwrite(TensorId tensor) {
  const Tensor old = graph_.tensors[tensor];
  View next = graph_.add_tensor(old.layout, old.device, tensor);
  successors_.resize(graph_.tensors.size(), -1);
  successors_[tensor] = next.tensor;
  return next;
}

Val Builder::add_loop(Loop::Form form, const Exprs& domain, const std::vector<Access>& operands,
                      View result) {
  Loop loop{std::move(form), domain, {}};
  Node node;
  for (const auto& [source, index] : operands) {
    TF_CHECK(source.device() == device_ && source.rank() == index.size(), source.layout(), " on ",
             source.device(), " at [", join(index), "] on ", device_);
    node.operands.emplace_back(source.view);
    loop.indices.push_back(index);
  }
  node.op = std::move(loop);
  node.results = {result};
  add_node(std::move(node));
  return val(std::move(result));
}

View Builder::result_like(const std::vector<Access>& operands, DType dtype, const Exprs& sizes) {
  for (const Access& operand : operands) {
    const Layout& layout = operand.source.layout();
    if (layout.rank() != sizes.size()) continue;
    bool stretched = false;
    for (int i = 0; i < layout.rank(); ++i) stretched |= layout.strides[i] == 0 && sizes[i] != 1;
    if (!stretched) return add_tensor(dense(dtype, sizes, likely_order(layout))).view;
  }
  return add_tensor(contiguous(dtype, sizes)).view;
}

Val Builder::scalar(const Scalar& value, DType dtype) {
  return add_loop(Fill{value}, {}, {}, add_tensor({dtype}).view);
}

Val Builder::generate(const Exprs& sizes, DType dtype, const IndexFunction& value) {
  return add_loop(Fill{{value(sym::indices(sizes))}}, sizes, {},
                  add_tensor(contiguous(dtype, sizes)).view);
}

Val Builder::uninitialized(const Layout& layout) {
  Val result = add_tensor(layout);
  add_node({Uninitialized{}, {}, {result.view}});
  return result;
}

Scalar Builder::read_scalar(const Val& x) {
  // The source graph's symbols are numbered from 0 up, and these from -1 down.
  Scalar result{Expr::symbol(-++read_count_, {}, 0),
                is_float(x.dtype()) ? Scalar::Type::Real : Scalar::Type::Int};
  add_node({ReadScalar{}, {x.view}, {result}});
  return result;
}

// An ordinary op draws it, so `torch.manual_seed` and saved states of the generator work.
Val Builder::seed() {
  for (const TensorId seed : seeds_) {
    if (graph_.tensors[seed].device == device_) return val(graph_.whole(seed));
  }
  const Layout layout = contiguous(DType::I64, {2});
  LibraryCall draw{.op = "aten::randint_like", .overload = "", .draws_seed = true};
  draw.arguments = {{0}, {Scalar{std::numeric_limits<int64_t>::max()}}};
  // The dtype, layout, device, pin_memory and memory_format are None.
  draw.arguments.resize(draw.arguments.size() + 5, {.optional = true});
  const Val model = uninitialized(layout);
  const Val drawn = add_tensor(layout);
  add_node({std::move(draw), {model.view}, {drawn.view}});
  // Its address differs from run to run. Kernels that read it from the workspace can be replayed.
  Val result = store(drawn, layout);
  seeds_.push_back(result.view.tensor);
  return result;
}

Val Builder::random_bits(const Exprs& sizes) {
  const Val words = seed();
  // Each op has a key of its own. As a call, the difference is an argument rather than a literal,
  // so that layers which are otherwise alike share their kernels.
  const Expr stream = Expr::call(sym::Fn::Max, random_count_++, 0, {});
  const Val key = select(words, 0, 0) + stream;
  const Val place =
      generate(sizes, DType::I64, [&](const Exprs& i) { return sym::flatten(i, sizes); });
  return apply(ScalarOp::Philox, {select(words, 0, 1) + place, key});
}

Val Builder::map(ScalarOp op, const std::vector<Val>& operands, std::optional<DType> result) {
  TF_CHECK(operands.size() == info(op).arity, info(op).name);
  const DType dtype = operands.back().dtype();
  const bool only_moves = op == ScalarOp::Cast || op == ScalarOp::Bitcast || op == ScalarOp::Where;
  Exprs sizes;
  for (const Val& operand : operands) {
    const bool is_condition = op == ScalarOp::Where && &operand == &operands.front();
    TF_CHECK(operand.dtype() == (is_condition ? DType::Bool : dtype) &&
                 (only_moves || dtype == math_type(dtype)),
             info(op).name, " of ", operand.dtype(), " and ", dtype);
    sizes = broadcast_sizes(sizes, operand.sizes());
  }
  const Exprs index = sym::indices(sizes);
  std::vector<Access> accesses;
  accesses.reserve(operands.size());
  for (const Val& operand : operands) accesses.push_back({expand(operand, sizes), index});
  const DType type = result.value_or(info(op).gives_bool ? DType::Bool : dtype);
  return add_loop(Map{op}, sizes, accesses, result_like(accesses, type, sizes));
}

Val Builder::copy(const Val& x, const Layout& layout) {
  return copy_into(x, add_tensor(layout).view);
}

Val Builder::copy_into(const Val& x, const View& result) {
  const Exprs& sizes = result.layout.sizes;
  return add_loop(Map{}, sizes, {{expand(x, sizes), sym::indices(sizes)}}, result);
}

// A scatter ends a kernel.
Val Builder::store(const Val& x, const Layout& layout) {
  return scatter(uninitialized(layout), x, {}, [](const Exprs& i, const Exprs&) { return i; });
}

Val Builder::reindex(const Val& x, const Exprs& sizes, const IndexMap& at) {
  const std::vector<Access> operands{{x, at(sym::indices(sizes))}};
  return add_loop(Map{}, sizes, operands, result_like(operands, x.dtype(), sizes));
}

Val Builder::overlay(const Val& x, const Exprs& sizes, const IndexMap& at,
                     const IndexFunction& inside, const Val& outside, const IndexMap& outside_at) {
  TF_CHECK(x.dtype() == outside.dtype(), x.dtype(), " and ", outside.dtype());
  const Exprs index = sym::indices(sizes);
  const Expr condition = inside(index);
  if (condition == 0 || x.layout().is_empty()) {
    return outside_at ? reindex(outside, sizes, outside_at) : expand(outside, sizes);
  }
  if (condition == 1) return reindex(x, sizes, at);
  const std::vector<Access> operands{
      {x, at(index)},
      outside_at ? Access{outside, outside_at(index)} : Access{expand(outside, sizes), index}};
  return add_loop(Choose{condition}, sizes, operands, result_like(operands, x.dtype(), sizes));
}

std::vector<Builder::Access> Builder::lookup_operands(const std::vector<Indexer>& indexers,
                                                      const Exprs& sizes) {
  std::vector<Access> operands;
  operands.reserve(indexers.size() + 1);
  for (const Indexer& indexer : indexers) {
    operands.push_back({expand(cast(indexer.indices, DType::I64), sizes), sym::indices(sizes)});
  }
  return operands;
}

Val Builder::gather(const Val& x, const Exprs& sizes, const std::vector<Indexer>& indexers,
                    const LookupMap& at) {
  if (sym::product(sizes) == 0) return uninitialized(contiguous(x.dtype(), sizes));
  std::vector<Access> operands = lookup_operands(indexers, sizes);
  operands.push_back({x, at(sym::indices(sizes), lookup_indices(indexers, sizes.size()))});
  return add_loop(Gather{lookups_of(indexers)}, sizes, operands,
                  add_tensor(contiguous(x.dtype(), sizes)).view);
}

Val Builder::reduce(ScalarOp op, const Val& x, const std::vector<int>& axes) {
  TF_CHECK(x.dtype() == math_type(x.dtype()), x.dtype());
  Exprs sizes = x.sizes();
  std::vector<int> folded;
  for (const int axis : likely_order(x.layout())) {
    if (std::ranges::count(axes, axis) == 0 || sizes[axis] == 1) continue;
    folded.push_back(axis);
    sizes[axis] = 1;
  }
  if (folded.empty()) return x;
  if (x.layout().is_empty()) return expand(scalar(identity_of(op, x.dtype()), x.dtype()), sizes);

  Exprs domain = sizes;
  Exprs index = sym::indices(sizes);
  for (const int axis : folded) {
    index[axis] = Expr::index(static_cast<int>(domain.size()), x.size(axis));
    domain.push_back(x.size(axis));
  }
  const std::vector<Access> operands{{x, index}};
  return add_loop(Reduce{op, static_cast<int>(folded.size())}, domain, operands,
                  result_like(operands, x.dtype(), sizes));
}

Val Builder::scan(ScalarOp op, const Val& x, int axis) {
  TF_CHECK(x.dtype() == math_type(x.dtype()), x.dtype());
  if (x.rank() == 0 || x.size(axis) == 1 || x.layout().is_empty()) return x;
  const std::vector<Access> operands{{x, sym::indices(x.sizes())}};
  return add_loop(Scan{op, axis}, x.sizes(), operands, result_like(operands, x.dtype(), x.sizes()));
}

Val Builder::scatter(const Val& target, const Val& values, const std::vector<Indexer>& indexers,
                     const LookupMap& at, std::optional<ScalarOp> combine) {
  if (values.layout().is_empty()) return target;
  const Exprs& domain = values.sizes();
  const Exprs index = sym::indices(domain);
  std::vector<Access> operands = lookup_operands(indexers, domain);
  operands.push_back({cast(values, target.dtype()), index});
  // What a scatter reads must not change under it. Fusion removes the copy where that is safe.
  for (Access& operand : operands) {
    if (operand.source.view.tensor != target.view.tensor) continue;
    operand.source = map(ScalarOp::Cast, {operand.source});
  }
  const Expr offset = target.layout().offset_of(at(index, lookup_indices(indexers, index.size())));
  const Val result = add_loop(Scatter{lookups_of(indexers), offset, 1, combine}, domain, operands,
                              overwrite(target.view.tensor));
  return val({result.view.tensor, target.layout()});
}

Val Operand::beside(const Val& other) const {
  if (const Val* own = tensor()) return *own;
  return other.builder->scalar(std::get<Scalar>(value_), other.dtype());
}

Val apply(ScalarOp op, const std::vector<Operand>& operands) {
  const auto first = std::ranges::find_if(operands, &Operand::tensor);
  TF_CHECK(first != operands.end(), info(op).name, " of numbers alone");
  std::vector<Val> tensors;
  tensors.reserve(operands.size());
  for (const Operand& operand : operands) tensors.push_back(operand.beside(*first->tensor()));
  return tensors.front().builder->map(op, tensors);
}

Val cast(const Val& x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder->map(ScalarOp::Cast, {x}, dtype);
}

Val where(const Val& condition, const Operand& a, const Operand& b) {
  const Val* typed = a.tensor() != nullptr ? a.tensor() : b.tensor();
  TF_CHECK(typed != nullptr, "where of numbers alone");
  return condition.builder->map(ScalarOp::Where, {condition, a.beside(*typed), b.beside(*typed)});
}

Val is_nan(const Val& x) { return ne(x, x); }

DType math_type(DType dtype) { return is_float(dtype) && size_of(dtype) < 4 ? DType::F32 : dtype; }

Scalar identity_of(ScalarOp op, DType dtype) {
  if (op == ScalarOp::Add || op == ScalarOp::Or) return {0};
  if (op == ScalarOp::Mul || op == ScalarOp::And) return {1};
  TF_CHECK(op == ScalarOp::Min || op == ScalarOp::Max || op == ScalarOp::LogAddExp, info(op).name);
  const bool largest = op == ScalarOp::Min;
  if (is_float(dtype)) {
    const double infinity = std::numeric_limits<double>::infinity();
    return {sym::real(largest ? infinity : -infinity), Scalar::Type::Real};
  }
  if (!is_signed_int(dtype)) return {largest ? -1 : 0};
  const int64_t most = std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(dtype));
  return {largest ? most : -most - 1};
}

}  // namespace tilefuse::graph
