#include "oracle/interpreter.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "oracle/elements.h"
#include "support/error.h"
#include "tile/floats.h"

namespace tilefuse::oracle {
namespace {

using namespace tile;
using enum OpKind;

/// Elements in row-major order.
using Tile = std::vector<Bits>;
using Tiles = std::vector<Tile>;
using Index = std::vector<int64_t>;

struct Launch {
  const Module& module;
  std::array<int64_t, 3> grid;
  std::array<int64_t, 3> program;
};

int64_t count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

Index index_of(int64_t position, const Shape& shape) {
  Index index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

int64_t position_of(const Index& index, const Shape& shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    TF_CHECK(index[axis] >= 0 && index[axis] < shape[axis]);
    position = position * shape[axis] + index[axis];
  }
  return position;
}

Bits read(Bits address, const Type& element) {
  Bits bits = 0;
  std::memcpy(&bits, std::bit_cast<const void*>(address), size_in_bytes(element));
  return truncate(element, bits);
}

void write(Bits address, const Type& element, Bits bits) {
  std::memcpy(std::bit_cast<void*>(address), &bits, size_in_bytes(element));
}

/// One call of one function.
class Frame {
 public:
  Frame(const Launch& launch, const Function& function)
      : launch_(launch), function_(function), values_(function.types.size()) {}

  /// Returns the operands of the terminator that leaves the region.
  Tiles run(const Region& region, Tiles args) {
    for (const Block* block = &region.blocks.front();;) {
      bind(block->args, std::move(args));
      const Op& last = block->ops.back();
      for (const Op& op : block->ops) {
        if (&op != &last) bind(op.results, execute(op, get(op.operands)));
      }
      if (last.successors.empty()) return get(last.operands);
      const bool first = last.kind == Branch || values_[last.operands[0].id][0] != 0;
      const Successor& next = last.successors[first ? 0 : 1];
      args = get(next.args);
      block = &region.blocks[next.block];
    }
  }

 private:
  void bind(const std::vector<Value>& values, Tiles tiles) {
    TF_CHECK(values.size() == tiles.size());
    for (size_t i = 0; i < values.size(); ++i) {
      TF_CHECK(std::ssize(tiles[i]) == count(shape(values[i])));
      values_[values[i].id] = std::move(tiles[i]);
    }
  }

  Tiles get(const std::vector<Value>& values) const {
    Tiles tiles;
    for (const Value value : values) tiles.push_back(values_[value.id]);
    return tiles;
  }

  Scalar scalar(Value value) const { return function_.type(value).scalar; }

  Shape shape(Value value) const {
    Shape dims = function_.type(value).shape;
    for (Dim& dim : dims) dim = is_dynamic(dim) ? extents_.at(extent_of(dim)) : dim;
    return dims;
  }

  /// The tile of `result`'s shape that holds `element(index, position)`.
  template <typename Element>
  Tile generate(Value result, const Element& element) const {
    const Shape dims = shape(result);
    Tile tile(count(dims));
    for (int64_t i = 0; i < std::ssize(tile); ++i) {
      tile[i] = truncate(function_.type(result), element(index_of(i, dims), i));
    }
    return tile;
  }

  Tiles execute(const Op& op, Tiles in) {
    switch (op.kind) {
      case Extent:
        TF_CHECK(static_cast<int64_t>(in[0][0]) >= 0);
        extents_[op.attrs.integer("id")] = static_cast<int64_t>(in[0][0]);
        return {};
      case Split: {
        const auto half = [&](int which) {
          return generate(op.results[0],
                          [&](const Index&, int64_t i) { return in[0][2 * i + which]; });
        };
        return {half(0), half(1)};
      }
      case Store:
      case AtomicStore:
        for (size_t i = 0; i < in[0].size(); ++i) {
          if (in.size() < 3 || in[2][i] != 0)
            write(in[0][i], function_.type(op.operands[1]), in[1][i]);
        }
        return {};
      case Reduce:
      case Scan: return combine(op, in);
      case MapElementwise: return map(op, in);
      case For: return loop(op, in);
      case While:
        for (;;) {
          Tiles passed = run(op.regions[0], std::move(in));
          const bool again = passed[0][0] != 0;
          passed.erase(passed.begin());
          if (!again) return passed;
          in = run(op.regions[1], std::move(passed));
        }
      case If: return run(op.regions[in[0][0] != 0 ? 0 : 1], {});
      case Call: {
        const Function& callee = *launch_.module.find_function(op.attrs.text("callee"));
        return Frame(launch_, callee).run(callee.body, std::move(in));
      }
      case Assert:
        if (std::ranges::count(in[0], 0) == 0) return {};
        fail(op.attrs.has("error") ? static_cast<ErrorKind>(op.attrs.integer("error"))
                                   : ErrorKind::Runtime,
             op.attrs.text("message"));
      case Assume:
      case Prefetch:
      case Barrier:
      case GridDependencyWait:
      case GridDependencyLaunch: return {};
      default:
        TF_CHECK(op.results.size() == 1, "the oracle cannot run ", info(op.kind).name);
        return {generate(op.results[0], [&](Index index, int64_t i) {
          return element(op, in, std::move(index), i);
        })};
    }
  }

  /// The element at `index`, which is number `i`, of the op's only result.
  Bits element(const Op& op, const Tiles& in, Index index, int64_t i) const {
    const Type& result = function_.type(op.results[0]);
    const auto at = [&](size_t operand, const Index& where) {
      return in[operand][position_of(where, shape(op.operands[operand]))];
    };
    if (info(op.kind).elementwise) {
      std::vector<Bits> operands;
      for (const Tile& tile : in) operands.push_back(tile[tile.size() == 1 ? 0 : i]);
      return evaluate(function_, op, operands);
    }
    switch (op.kind) {
      case Constant:
        return is_float(result.scalar) ? encode_float(result.scalar, op.attrs.real("value"))
                                       : op.attrs.integer("value");
      case Poison: return 0;
      case ProgramId: return launch_.program.at(op.attrs.integer("axis"));
      case NumPrograms: return launch_.grid.at(op.attrs.integer("axis"));
      case MakeRange: return op.attrs.integer("start") + i;
      case Iota: return index[op.attrs.integer("axis")];
      case Strided: {
        Bits offset = 0;
        for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * in[axis + 1][0];
        return in[0][0] + offset * size_in_bytes(result.pointee());
      }
      case Splat:
      case Unsplat: return in[0][0];
      case Reshape:
      case ExpandDims: return in[0][i];
      case Cat: return in[i / in[0].size()][i % in[0].size()];
      case Join: return in[i % 2][i / 2];
      case Broadcast: {
        const Shape from = shape(op.operands[0]);
        for (size_t axis = 0; axis < from.size(); ++axis) index[axis] %= from[axis];
        return at(0, index);
      }
      case Trans: {
        Index source(index.size());
        for (size_t axis = 0; axis < index.size(); ++axis) {
          source[op.attrs.list("order")[axis]] = index[axis];
        }
        return at(0, source);
      }
      case Gather:
        index[op.attrs.integer("axis")] = to_signed(scalar(op.operands[1]), in[1][i]);
        return at(0, index);
      case Histogram: {
        Bits hits = 0;
        for (size_t j = 0; j < in[0].size(); ++j) {
          hits += in[0][j] == static_cast<Bits>(i) && (in.size() < 2 || in[1][j] != 0);
        }
        return hits;
      }
      case Dot: return dot(op, in, i);
      case Load:
      case AtomicLoad:
        if (in.size() < 2 || in[1][i] != 0) return read(in[0][i], result);
        return in.size() < 3 ? 0 : in[2][i];
      case AtomicRmw: {
        if (in.size() > 2 && in[2][i] == 0) return 0;
        const Bits old = read(in[0][i], result);
        write(in[0][i], result, update(op.attrs.text("op"), result.scalar, old, in[1][i]));
        return old;
      }
      case AtomicCas: {
        const Bits old = read(in[0][i], result);
        if (old == in[1][i]) write(in[0][i], result, in[2][i]);
        return old;
      }
      default: TF_FAIL("the oracle cannot run ", info(op.kind).name);
    }
  }

  Bits dot(const Op& op, const Tiles& in, int64_t i) const {
    const Shape left = shape(op.operands[0]);
    const int64_t depth = left.back();
    const int64_t columns = shape(op.results[0]).back();
    const int64_t row = i / columns;
    const int64_t batch = row / left.rbegin()[1];
    const auto sum = [&](auto number) {
      auto total = number(scalar(op.results[0]), in[2][i]);
      for (int64_t k = 0; k < depth; ++k) {
        total += number(scalar(op.operands[0]), in[0][row * depth + k]) *
                 number(scalar(op.operands[1]), in[1][(batch * depth + k) * columns + i % columns]);
      }
      return total;
    };
    if (is_float(scalar(op.results[0])))
      return encode_float(scalar(op.results[0]), sum(decode_float));
    return sum([](Scalar type, Bits bits) { return static_cast<Bits>(to_signed(type, bits)); });
  }

  Tiles empty_results(const Op& op) const {
    Tiles results;
    for (const Value result : op.results) results.emplace_back(count(shape(result)));
    return results;
  }

  Tiles combine(const Op& op, const Tiles& in) {
    const Shape dims = shape(op.operands[0]);
    const int64_t axis = op.attrs.integer("axis");
    const int64_t length = dims[axis];
    const int64_t inner = count({dims.begin() + axis + 1, dims.end()});
    const int64_t lines = count({dims.begin(), dims.begin() + axis}) * inner;
    const bool reverse = op.kind == Scan && op.attrs.integer("reverse") != 0;
    TF_CHECK(op.kind == Scan || length > 0 || lines == 0, "a reduction of nothing has no value");
    Tiles results = empty_results(op);
    for (int64_t line = 0; line < lines; ++line) {
      Tiles state;
      for (int64_t step = 0; step < length; ++step) {
        const int64_t along = reverse ? length - 1 - step : step;
        const int64_t position = (line / inner * length + along) * inner + line % inner;
        for (const Tile& operand : in) state.push_back({operand[position]});
        if (step > 0) state = run(op.regions[0], std::move(state));
        for (size_t r = 0; r < in.size(); ++r) {
          results[r][op.kind == Scan ? position : line] = state[r][0];
        }
      }
    }
    return results;
  }

  Tiles map(const Op& op, const Tiles& in) {
    const auto pack = static_cast<size_t>(op.attrs.integer("pack"));
    Tiles results = empty_results(op);
    for (size_t first = 0; first < in[0].size(); first += pack) {
      Tiles args;
      for (const Tile& operand : in) {
        for (size_t j = 0; j < pack; ++j) args.push_back({operand.at(first + j)});
      }
      const Tiles packed = run(op.regions[0], std::move(args));
      for (size_t j = 0; j < packed.size(); ++j) results[j / pack][first + j % pack] = packed[j][0];
    }
    return results;
  }

  Tiles loop(const Op& op, const Tiles& in) {
    const Type& counter = function_.type(op.operands[0]);
    const auto bound = [&](size_t i) { return to_signed(counter.scalar, in[i][0]); };
    TF_CHECK(bound(2) > 0 || bound(0) >= bound(1), "a loop's step must be positive");
    Tiles state(in.begin() + 3, in.end());
    for (int64_t i = bound(0); i < bound(1);) {
      state.insert(state.begin(), Tile{truncate(counter, i)});
      state = run(op.regions[0], std::move(state));
      if (__builtin_add_overflow(i, bound(2), &i)) break;
    }
    return state;
  }

  const Launch& launch_;
  const Function& function_;
  Tiles values_;
  std::map<int64_t, int64_t> extents_;
};

}  // namespace

void interpret(const Module& module, std::span<const uint64_t> args, std::array<int64_t, 3> grid) {
  const Function& kernel = module.kernel();
  TF_CHECK(args.size() == kernel.params().size());
  Tiles params;
  for (size_t i = 0; i < args.size(); ++i) {
    params.push_back({truncate(kernel.type(kernel.params()[i]), args[i])});
  }
  for (int64_t i = 0; i < grid[0] * grid[1] * grid[2]; ++i) {
    const Launch launch{module, grid, {i % grid[0], i / grid[0] % grid[1], i / grid[0] / grid[1]}};
    Frame(launch, kernel).run(kernel.body, params);
  }
}

}  // namespace tilefuse::oracle
