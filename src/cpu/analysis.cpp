#include "cpu/analysis.h"

#include <algorithm>
#include <cstdlib>

#include "support/error.h"
#include "tile/attributes.h"

namespace tilefuse::cpu {

using namespace tile;

namespace {

/// Keeps a slope times a length far from overflow.
constexpr int64_t kMaxSlope = int64_t{1} << 24;

const Block& block_of(const Op& op, size_t region) { return op.regions[region].blocks.front(); }

/// Narrower integers wrap in ordinary use, so nothing is assumed about them.
bool is_index_type(const Type& type) {
  return type.is_pointer() || type.scalar == Scalar::I32 || type.scalar == Scalar::I64;
}

}  // namespace

Shape loop_shape(const Shape& shape) {
  Shape loops = shape;
  std::erase(loops, 1);
  return loops;
}

Index natural_index(const Shape& shape) {
  Index index;
  int next = 0;
  for (const Dim dim : shape) index.push_back(dim == 1 ? kZero : next++);
  return index;
}

int innermost_axis(const Shape& shape) {
  int axis = static_cast<int>(shape.size()) - 1;
  while (axis >= 0 && shape[axis] == 1) --axis;
  return axis;
}

std::optional<int64_t> static_size(const Shape& shape) {
  int64_t size = 1;
  for (const Dim dim : shape) {
    if (is_dynamic(dim)) return std::nullopt;
    size *= dim;
  }
  return size;
}

bool is_in(const Block& block, const Op* op) {
  const std::less<const Op*> before;
  return !before(op, block.ops.data()) && before(op, block.ops.data() + block.ops.size());
}

bool has_effects(const Op& op) {
  if (info(op.kind).writes || (op.kind == OpKind::Load && op.attrs.has("isVolatile"))) return true;
  return std::ranges::any_of(op.regions, [](const Region& region) {
    return std::ranges::any_of(region.blocks.front().ops, has_effects);
  });
}

bool combines_lanes(const Op& op) {
  return std::ranges::all_of(block_of(op, 0).ops, [](const Op& inner) {
    return info(inner.kind).elementwise || inner.kind == OpKind::Constant ||
           inner.kind == OpKind::Yield;
  });
}

bool is_reverse_scan(const Op& op) {
  return op.kind == OpKind::Scan && op.attrs.has("reverse") && op.attrs.integer("reverse") != 0;
}

int coordinate_of(const Analysis& analysis, const Op& op) {
  return natural_index(analysis.type(op.operands[0]).shape)[op.attrs.integer("axis")];
}

Value mask_of(const Op& op) {
  size_t position = op.operands.size();
  if (op.kind == OpKind::Load || op.kind == OpKind::Histogram) position = 1;
  if (op.kind == OpKind::Store || op.kind == OpKind::AtomicRmw) position = 2;
  return position < op.operands.size() ? op.operands[position] : Value();
}

std::string describe_place(const Module& module, Location location) {
  const std::string line = module.describe(location);
  return cat(" (", line, line.empty() ? "" : ", ", "in kernel ", module.kernel().name, ")");
}

std::vector<Transfer> transfers_of(const Op& op) {
  std::vector<Transfer> transfers;
  const auto add = [&](const Op& at, size_t first_source, const std::vector<Value>& destinations,
                       size_t first_destination) {
    for (size_t i = first_source; i < at.operands.size(); ++i) {
      transfers.push_back(
          {&at, at.operands[i], destinations[i - first_source + first_destination]});
    }
  };
  if (op.kind == OpKind::For) {
    add(op, 3, block_of(op, 0).args, 1);
    add(block_of(op, 0).ops.back(), 0, block_of(op, 0).args, 1);
  } else if (op.kind == OpKind::While) {
    add(op, 0, block_of(op, 0).args, 0);
    add(block_of(op, 0).ops.back(), 1, block_of(op, 1).args, 0);
    add(block_of(op, 1).ops.back(), 0, block_of(op, 0).args, 0);
  } else if (op.kind == OpKind::If) {
    add(block_of(op, 0).ops.back(), 0, op.results, 0);
    add(block_of(op, 1).ops.back(), 0, op.results, 0);
  }
  return transfers;
}

Value loop_state(const Op& loop, size_t i) {
  return loop.kind == OpKind::For ? block_of(loop, 0).args[i + 1] : block_of(loop, 1).args[i];
}

Analysis::Analysis(const Function& function)
    : function_(function),
      definitions_(function.types.size()),
      used_(function.types.size()),
      symbolic_(function.types.size()),
      affine_(function.types.size()),
      origins_(function.types.size()) {
  walk(function.body, [&](const Op& op) {
    for (const Value operand : op.operands) used_[operand.id] = true;
    for (const Value result : op.results) definitions_[result.id] = &op;
    if (op.kind == OpKind::Extent) note_limit(op);
    if (!is_lazy(op)) return;
    const auto all = [&](auto holds) {
      return std::ranges::all_of(op.operands, [&](Value v) { return (this->*holds)(v); });
    };
    const Value result = op.results[0];
    // Finding slopes in program order keeps their recursion shallow.
    const Index index = natural_index(type(result).shape);
    for (const int coordinate : index) {
      if (coordinate != kZero) slope(result, index, coordinate);
    }
    const bool simple = info(op.kind).elementwise || is_view(op) || op.operands.empty() ||
                        op.kind == OpKind::Strided;
    symbolic_[result.id] = simple && all(&Analysis::is_symbolic);
    bool linear = is_view(op) || op.operands.empty() || all(&Analysis::is_uniform);
    switch (op.kind) {
      case OpKind::AddI:
      case OpKind::SubI:
      case OpKind::AddPtr:
      case OpKind::ExtSI: linear = is_index_type(type(op.operands.back())); break;
      case OpKind::Bitcast: linear = type(result).is_pointer(); break;
      case OpKind::MulI: linear = is_uniform(op.operands[0]) || is_uniform(op.operands[1]); break;
      default: break;
    }
    affine_[result.id] = simple && linear && all(&Analysis::is_affine);
  });
  find_origins();
}

void Analysis::note_limit(const Op& extent) {
  const Op* length = definition(extent.operands[0]);
  if (length == nullptr || length->kind != OpKind::MinSI) return;
  for (const Value operand : length->operands) {
    if (const auto limit = constant(operand)) {
      limits_[dynamic_dim(static_cast<int>(extent.attrs.integer("id")))] =
          std::max<int64_t>(*limit, 1);
    }
  }
}

std::optional<int64_t> Analysis::largest_size(const Shape& shape) const {
  int64_t size = 1;
  for (const Dim dim : shape) {
    if (is_dynamic(dim) && !limits_.contains(dim)) return std::nullopt;
    if (__builtin_mul_overflow(size, is_dynamic(dim) ? limits_.at(dim) : dim, &size))
      return std::nullopt;
  }
  return size;
}

bool Analysis::suits_shuffles(const Shape& shape, int a, int b) const {
  constexpr int64_t kShortestSide = 8;
  constexpr int64_t kLargestTile = 1 << 16;
  return a != b && largest_size(shape).value_or(kLargestTile + 1) <= kLargestTile &&
         largest_size({shape[a]}) >= kShortestSide && largest_size({shape[b]}) >= kShortestSide;
}

bool Analysis::is_transposition(const Op& op) const {
  const Type& source = type(op.operands[0]);
  const int innermost = innermost_axis(type(op.results[0]).shape);
  return innermost >= 0 && !source.is_pointer() && !is_symbolic(op.operands[0]) &&
         suits_shuffles(source.shape, innermost_axis(source.shape),
                        static_cast<int>(op.attrs.list("order")[innermost]));
}

bool Analysis::is_lazy(const Op& op) const {
  if (op.results.empty() || !type(op.results[0]).is_tile()) return false;
  switch (op.kind) {
    case OpKind::Constant:
    case OpKind::Poison:
    case OpKind::MakeRange:
    case OpKind::Iota:
    case OpKind::Strided:
    case OpKind::Reshape:
    case OpKind::Cat:
    case OpKind::Join:
    case OpKind::Split:
    case OpKind::Gather:
    case OpKind::Load: return true;
    default: return info(op.kind).elementwise || is_view(op);
  }
}

bool Analysis::is_view(const Op& op) const {
  switch (op.kind) {
    case OpKind::Splat:
    case OpKind::Broadcast:
    case OpKind::ExpandDims: return true;
    case OpKind::Trans: return !is_transposition(op);
    case OpKind::Reshape:
      return loop_shape(type(op.operands[0]).shape) == loop_shape(type(op.results[0]).shape);
    default: return false;
  }
}

Index Analysis::operand_index(const Op& op, size_t i, const Index& index) const {
  const Shape& shape = type(op.operands[i]).shape;
  Index result(shape.size(), kComputed);
  if (shape.empty()) return result;
  if (op.kind == OpKind::Trans) {
    const auto& order = op.attrs.list("order");
    for (size_t axis = 0; axis < order.size(); ++axis) result[order[axis]] = index[axis];
  } else if (is_view(op) && op.kind != OpKind::Broadcast) {
    const Shape& outer = type(op.results[0]).shape;
    size_t from = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) continue;
      while (outer[from] == 1) ++from;
      result[axis] = index[from++];
    }
  } else if (op.kind != OpKind::Reshape && op.kind != OpKind::Cat) {
    std::copy_n(index.begin(), std::min(index.size(), result.size()), result.begin());
    if (op.kind == OpKind::Gather && i == 0) result[op.attrs.integer("axis")] = kComputed;
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) result[axis] = kZero;
  }
  return result;
}

void Analysis::find_origins() {
  std::vector<std::pair<Value, Value>> flows;
  const auto& params = function_.params();
  for (size_t i = 0; i < params.size(); ++i) origins_[params[i].id] = {static_cast<int>(i)};
  walk(function_.body, [&](const Op& op) {
    for (const Transfer& transfer : transfers_of(op)) {
      flows.emplace_back(transfer.source, transfer.destination);
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Value result = op.results[i];
      if (!type(result).is_pointer() || op.kind == OpKind::If) continue;
      if (op.kind == OpKind::For || op.kind == OpKind::While) {
        flows.emplace_back(loop_state(op, i), result);
      } else if (info(op.kind).reads || op.kind == OpKind::IntToPtr || !op.regions.empty()) {
        origins_[result.id] = {kUnknownOrigin};
      } else {
        for (const Value operand : op.operands) flows.emplace_back(operand, result);
      }
    }
    if (op.kind == OpKind::Reduce || op.kind == OpKind::Scan) {
      for (const Value arg : block_of(op, 0).args) origins_[arg.id] = {kUnknownOrigin};
    }
  });
  std::erase_if(flows, [&](const auto& flow) { return !type(flow.first).is_pointer(); });
  for (bool changed = true; changed;) {
    changed = false;
    for (const auto& [from, to] : flows) {
      for (const int origin : origins_[from.id]) changed |= origins_[to.id].insert(origin).second;
    }
  }
}

bool Analysis::is_restrict(int origin) const {
  return origin != kUnknownOrigin && origin < std::ssize(function_.param_attrs) &&
         function_.param_attrs[origin].has(tile::kRestrict);
}

bool Analysis::may_alias(Value a, Value b) const {
  for (const int left : origins(a)) {
    for (const int right : origins(b)) {
      if (left == right || left == kUnknownOrigin || right == kUnknownOrigin) return true;
      if (!is_restrict(left) && !is_restrict(right)) return true;
    }
  }
  return false;
}

bool Analysis::same_elements(Value a, Value b) const {
  if (a == b) return true;
  const Op* left = definition(a);
  const Op* right = definition(b);
  if (left == nullptr || right == nullptr || left->kind != right->kind || type(a) != type(b)) {
    return false;
  }
  if (info(left->kind).reads || !left->regions.empty() || left->results.size() != 1) return false;
  return left->attrs.entries() == right->attrs.entries() &&
         std::ranges::equal(left->operands, right->operands,
                            [&](Value x, Value y) { return same_elements(x, y); });
}

bool Analysis::is_affine(Value value) const { return !type(value).is_tile() || affine_[value.id]; }

bool Analysis::is_symbolic(Value value) const {
  return !type(value).is_tile() || symbolic_[value.id];
}

bool Analysis::is_uniform(Value value) const {
  const Index index = natural_index(type(value).shape);
  return std::ranges::all_of(index, [&](int coordinate) {
    return coordinate == kZero || slope(value, index, coordinate) == 0;
  });
}

std::optional<int64_t> Analysis::constant(Value value) const {
  const Op* op = definition(value);
  if (op == nullptr || is_float(type(value).scalar)) return std::nullopt;
  if (op->kind == OpKind::Constant) return op->attrs.integer("value");
  return is_view(*op) ? constant(op->operands[0]) : std::nullopt;
}

std::optional<int64_t> Analysis::slope(Value value, const Index& index, int coordinate) const {
  if (std::ranges::find(index, kComputed) != index.end()) return std::nullopt;
  const auto axis = std::ranges::find(index, coordinate);
  if (axis == index.end()) return 0;
  const Op* op = definition(value);
  if (op == nullptr || !is_lazy(*op)) return std::nullopt;

  const std::pair<int, int> key{value.id, axis - index.begin()};
  if (const auto known = slopes_.find(key); known != slopes_.end()) return known->second;
  std::optional<int64_t> found = find_slope(*op, index, coordinate);
  if (found && (*found > kMaxSlope || *found < -kMaxSlope)) found.reset();
  return slopes_[key] = found;
}

std::optional<int64_t> Analysis::find_slope(const Op& op, const Index& index,
                                            int coordinate) const {
  const int64_t axis = std::ranges::find(index, coordinate) - index.begin();
  switch (op.kind) {
    case OpKind::MakeRange: return 1;
    case OpKind::Iota: return op.attrs.integer("axis") == axis ? 1 : 0;
    case OpKind::Strided: return constant(op.operands[axis + 1]);
    case OpKind::Join: return std::nullopt;
    default: break;
  }

  std::vector<int64_t> slopes;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const auto found = slope(op.operands[i], operand_index(op, i, index), coordinate);
    if (!found) return std::nullopt;
    slopes.push_back(*found);
  }
  const auto varying = std::ranges::count_if(slopes, [](int64_t s) { return s != 0; });
  if (varying == 0) return 0;
  // With one varying operand an overflow anywhere shows at the ends, where it can be checked.
  if (varying > 1 || !is_index_type(type(op.operands.back()))) return std::nullopt;
  if (is_view(op)) return slopes[0];
  switch (op.kind) {
    case OpKind::AddI:
    case OpKind::AddPtr: return slopes[0] + slopes[1];
    case OpKind::SubI: return slopes[0] - slopes[1];
    case OpKind::ExtSI: return slopes[0];
    case OpKind::MulI: {
      const auto factor = constant(op.operands[slopes[0] == 0 ? 0 : 1]);
      if (!factor || *factor > kMaxSlope || *factor < -kMaxSlope) return std::nullopt;
      return (slopes[0] + slopes[1]) * *factor;
    }
    case OpKind::Bitcast: {
      const Type& from = type(op.operands[0]);
      const Type& to = type(op.results[0]);
      const bool same_size = from.pointer_depth == to.pointer_depth &&
                             (bit_width(from.scalar) + 7) / 8 == (bit_width(to.scalar) + 7) / 8;
      return to.is_pointer() && same_size ? std::optional(slopes[0]) : std::nullopt;
    }
    default: return std::nullopt;
  }
}

}  // namespace tilefuse::cpu
