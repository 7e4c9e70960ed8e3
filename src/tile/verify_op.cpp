#include <algorithm>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "support/error.h"
#include "tile/verify.h"

namespace tilefuse::tile {
namespace {

using enum OpKind;
using Types = std::vector<Type>;

constexpr size_t kAny = std::numeric_limits<size_t>::max();

struct Fault {
  std::string_view message;
};

void require(bool condition, std::string_view message) {
  if (!condition) throw Fault{message};
}

bool holds_numbers(const Type& type) { return type.opaque.empty() && !type.is_pointer(); }
bool holds_ints(const Type& type) { return holds_numbers(type) && !is_float(type.scalar); }
bool holds_floats(const Type& type) { return holds_numbers(type) && is_float(type.scalar); }
bool is_static(const Shape& shape) { return std::ranges::none_of(shape, is_dynamic); }

/// Unsigned, so that a hostile shape wraps instead of overflowing.
uint64_t count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies<>());
}

Shape without(Shape shape, int64_t axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

class OpChecker {
 public:
  OpChecker(const Function& function, const Op& op)
      : function_(function), op_(op), in_(types(op.operands)), out_(types(op.results)) {}

  void check() const {
    const size_t successors = op_.kind == CondBranch ? 2 : op_.kind == Branch ? 1 : 0;
    require(op_.successors.size() == successors, "wrong number of successors");
    if (op_.kind == Opaque) {
      attribute<std::string>("name");
      return;
    }
    require(op_.regions.size() == region_count(), "wrong number of regions");
    if (const OpInfo& traits = info(op_.kind); traits.uniform_arity > 0) {
      check_uniform(traits);
    } else if (op_.kind <= Strided) {
      check_source();
    } else if (op_.kind <= Select) {
      check_elementwise();
    } else if (op_.kind <= PtrToInt) {
      check_conversion();
    } else if (op_.kind <= Trans) {
      check_shape_op();
    } else if (op_.kind <= GridDependencyLaunch) {
      check_memory_op();
    } else if (op_.kind <= MapElementwise) {
      check_whole_tile_op();
    } else {
      check_control();
    }
  }

 private:
  Types types(std::span<const Value> values) const {
    Types result;
    for (const Value value : values) {
      require(value && static_cast<size_t>(value.id) < function_.types.size(), "no such value");
      result.push_back(function_.type(value));
    }
    return result;
  }

  size_t region_count() const {
    if (op_.kind == If || op_.kind == While) return 2;
    return op_.kind == For || op_.kind == Reduce || op_.kind == Scan || op_.kind == MapElementwise;
  }

  void arity(size_t fewest, size_t most, size_t results) const {
    require(in_.size() >= fewest && in_.size() <= most, "wrong number of operands");
    require(results == kAny || out_.size() == results, "wrong number of results");
  }

  template <typename T>
  const T& attribute(std::string_view name) const {
    const T* value = std::get_if<T>(op_.attrs.find(name));
    require(value != nullptr, "an attribute is missing or has the wrong type");
    return *value;
  }

  /// An integer attribute from 0 up to `limit`.
  int64_t index(std::string_view name, int64_t limit) const {
    const int64_t value = attribute<int64_t>(name);
    require(value >= 0 && value < limit, "an attribute is out of range");
    return value;
  }

  void one_of(std::string_view name, std::initializer_list<std::string_view> words) const {
    require(std::ranges::find(words, attribute<std::string>(name)) != words.end(),
            "an attribute has an unknown value");
  }

  void result_is(const Type& type) const { require(out_[0] == type, "wrong result type"); }

  void mask_at(size_t position) const {
    require(in_.size() <= position || in_[position] == in_[0].with_scalar(Scalar::I1),
            "the mask must hold I1 and have the first operand's shape");
  }

  /// Checks a region that takes `args`, and returns the types that its blocks end with.
  Types region(size_t number, const Types& args, OpKind terminator = Yield) const {
    const std::vector<Block>& blocks = op_.regions[number].blocks;
    const bool structured = op_.kind == For || op_.kind == While || op_.kind == If;
    require(structured ? blocks.size() == 1 : !blocks.empty(), "wrong number of blocks");
    require(types(blocks[0].args) == args, "a region's arguments have the wrong types");
    std::optional<Types> yielded;
    for (const Block& block : blocks) {
      require(!block.ops.empty(), "a block is empty");
      const Op& last = block.ops.back();
      if (!last.successors.empty()) continue;
      require(last.kind == terminator, "a region ends with the wrong op");
      require(!yielded || *yielded == types(last.operands), "blocks yield different types");
      yielded = types(last.operands);
    }
    require(yielded.has_value(), "a region never ends");
    return *yielded;
  }

  void check_uniform(const OpInfo& traits) const {
    arity(traits.uniform_arity, traits.uniform_arity, 1);
    require(traits.on_floats ? holds_floats(out_[0]) : holds_ints(out_[0]), "wrong element type");
    for (const Type& type : in_) require(type == out_[0], "operands and result must be alike");
    if (op_.kind == ClampF) index("propagateNan", 2);
  }

  void check_source() const {
    if (op_.kind == Extent) {
      arity(1, 1, 0);
      require(in_[0] == Type{Scalar::I64}, "the length must be one I64");
      index("id", std::numeric_limits<int32_t>::max());
      return;
    }
    op_.kind == Strided ? arity(2, kAny, 1) : arity(0, 0, 1);
    const Type& result = out_[0];
    if (op_.kind == Constant) {
      require(holds_numbers(result), "a constant must hold numbers");
      if (is_float(result.scalar)) {
        attribute<double>("value");
      } else {
        const int64_t value = attribute<int64_t>("value");
        require(value == wrap_integer(result.scalar, value), "the value is not sign-extended");
      }
    } else if (op_.kind == ProgramId || op_.kind == NumPrograms) {
      index("axis", 3);
      result_is({Scalar::I32});
    } else if (op_.kind == MakeRange) {
      const int64_t start = attribute<int64_t>("start");
      const int64_t end = attribute<int64_t>("end");
      require(std::in_range<int32_t>(start) && std::in_range<int32_t>(end) && start < end,
              "the range is empty or too wide");
      result_is({Scalar::I32, 0, {end - start}});
    } else if (op_.kind == Iota) {
      index("axis", result.rank());
      result_is(result.with_scalar(Scalar::I64));
    } else if (op_.kind == Strided) {
      require(in_[0].is_pointer() && in_[0] == result.element(), "the base must be one pointer");
      require(Types(in_.begin() + 1, in_.end()) == Types(result.rank(), {Scalar::I64}),
              "each axis needs one I64 stride");
    }
  }

  void check_elementwise() const {
    if (op_.kind == Extern) {
      arity(0, kAny, 1);
      attribute<std::string>("symbol");
      for (const Type& type : in_) require(type.shape == out_[0].shape, "shapes differ");
    } else if (op_.kind == Select) {
      arity(3, 3, 1);
      require(in_[0] == Type{Scalar::I1} || in_[0] == out_[0].with_scalar(Scalar::I1),
              "wrong type of condition");
      require(in_[1] == out_[0] && in_[2] == out_[0], "choices and result must be alike");
    } else {
      arity(2, 2, 1);
      require(op_.kind == CmpI ? holds_ints(in_[0]) : holds_floats(in_[0]), "wrong element type");
      require(in_[0] == in_[1], "operands must be alike");
      index("predicate", 1 + (op_.kind == CmpI ? static_cast<int>(IntPredicate::Uge)
                                               : static_cast<int>(FloatPredicate::True)));
      result_is(in_[0].with_scalar(Scalar::I1));
    }
  }

  void check_conversion() const {
    arity(1, 1, 1);
    const Type& from = in_[0];
    const Type& to = out_[0];
    const int growth = bit_width(to.scalar) - bit_width(from.scalar);
    const bool ints = holds_ints(from) && holds_ints(to);
    const bool floats = holds_floats(from) && holds_floats(to);
    bool valid = false;
    switch (op_.kind) {
      case ExtSI:
      case ExtUI: valid = ints && growth > 0; break;
      case TruncI: valid = ints && growth < 0; break;
      case ExtF: valid = floats && growth > 0; break;
      case TruncF: valid = floats && growth < 0; break;
      case SIToFP:
      case UIToFP: valid = holds_ints(from) && holds_floats(to); break;
      case FPToSI:
      case FPToUI: valid = holds_floats(from) && holds_ints(to); break;
      case FpToFp:
        valid = floats;
        if (growth < 0 || op_.attrs.has("rounding")) one_of("rounding", {"rtne", "rtz"});
        break;
      case Bitcast:
        valid = (from.is_pointer() && to.is_pointer()) ||
                (holds_numbers(from) && holds_numbers(to) && growth == 0);
        break;
      case IntToPtr: valid = from.element() == Type{Scalar::I64} && to.is_pointer(); break;
      default: valid = from.is_pointer() && to.element() == Type{Scalar::I64}; break;
    }
    require(valid && from.shape == to.shape, "it does not convert between these types");
  }

  void check_shape_op() const {
    const size_t operands = op_.kind == Cat || op_.kind == Join ? 2 : 1;
    arity(operands, operands, op_.kind == Split ? 2 : 1);
    require(in_.front() == in_.back() && out_.front() == out_.back(), "the pair must be alike");
    require(in_[0].element() == out_[0].element(), "the element type must not change");
    require(in_[0].opaque.empty() && out_[0].opaque.empty(), "unknown type");
    require(shapes_agree(in_[0].shape, out_[0].shape), "the result has the wrong shape");
  }

  bool shapes_agree(const Shape& from, const Shape& to) const {
    const auto is_pair_of = [](const Shape& pair, const Shape& half) {
      return !pair.empty() && pair.back() == 2 && without(pair, pair.size() - 1) == half;
    };
    switch (op_.kind) {
      case Splat: return from.empty() && !to.empty();
      case Unsplat: return is_static(from) && count(from) == 1 && to.empty();
      case Broadcast:
        return std::ranges::equal(from, to, [](Dim a, Dim b) { return a == b || a == 1; });
      case Reshape: return is_static(from) && is_static(to) && count(from) == count(to);
      case Cat: return is_static(from) && is_static(to) && 2 * count(from) == count(to);
      case Join: return is_pair_of(to, from);
      case Split: return is_pair_of(from, to);
      case ExpandDims: {
        const int64_t axis = index("axis", std::ssize(to));
        return to[axis] == 1 && without(to, axis) == from;
      }
      default: {
        const auto& order = attribute<std::vector<int64_t>>("order");
        std::vector<int64_t> axes(from.size());
        std::iota(axes.begin(), axes.end(), 0);
        return std::ranges::is_permutation(order, axes) &&
               std::ranges::equal(order, to, [&](int64_t a, Dim dim) { return from[a] == dim; });
      }
    }
  }

  void check_memory_op() const {
    if (op_.kind >= Barrier) return arity(0, 0, 0);
    require(!in_.empty() && in_[0].is_pointer(), "the first operand must hold pointers");
    const Type pointee = in_[0].pointee();
    if (op_.kind >= AtomicRmw) {
      one_of("sem", {"relaxed", "acquire", "release", "acq_rel"});
      one_of("scope", {"cta", "gpu", "sys"});
    }
    switch (op_.kind) {
      case AddPtr:
        arity(2, 2, 1);
        require(holds_ints(in_[1]) && in_[1].shape == in_[0].shape, "wrong type of offset");
        return result_is(in_[0]);
      case Load:
      case AtomicLoad:
        arity(1, op_.kind == Load ? 3 : 2, 1);
        mask_at(1);
        require(in_.size() < 3 || in_[2] == pointee, "`other` has the wrong type");
        return result_is(pointee);
      case Store:
      case AtomicStore:
        arity(2, 3, 0);
        mask_at(2);
        break;
      case Prefetch: arity(1, 1, 0); return require(in_[0].is_tile(), "the operand must be a tile");
      case AtomicRmw:
        arity(2, 3, 1);
        mask_at(2);
        one_of("op", {"and", "or", "xor", "add", "fadd", "max", "min", "umax", "umin", "exch"});
        result_is(pointee);
        break;
      case AtomicCas:
        arity(3, 3, 1);
        require(in_[2] == pointee, "the new value has the wrong type");
        result_is(pointee);
        break;
      default:
        arity(2, 3, 1);
        require(in_.size() < 3 || in_[2] == Type{Scalar::I64}, "the timeout must be one I64");
        result_is(pointee.with_scalar(Scalar::I1));
        break;
    }
    require(in_[1] == pointee, "the value's type is not what the pointer points to");
  }

  void check_whole_tile_op() const {
    if (op_.kind == Dot || op_.kind == DotScaled) return check_dot();
    if (op_.kind == Product) return check_product();
    if (op_.kind == Histogram) {
      arity(1, 2, 1);
      mask_at(1);
      require(holds_ints(in_[0]) && holds_ints(out_[0]) && out_[0].rank() == 1, "wrong types");
    } else if (op_.kind == Gather) {
      arity(2, 2, 1);
      const int64_t axis = index("axis", in_[0].rank());
      require(holds_ints(in_[1]) && in_[1].rank() == in_[0].rank() &&
                  without(in_[1].shape, axis) == without(in_[0].shape, axis),
              "wrong type of indices");
      result_is(in_[0].with_shape(in_[1].shape));
    } else {
      arity(1, kAny, kAny);
      for (const Type& type : in_) require(type.shape == in_[0].shape, "shapes differ");
      op_.kind == MapElementwise ? check_map() : check_combiner();
    }
  }

  void check_product() const {
    arity(7, 7, 1);
    const Scalar scalar = out_[0].scalar;
    require(holds_floats(out_[0]) && bit_width(scalar) >= 32 && out_[0].rank() == 2,
            "wrong result");
    for (size_t i = 0; i < in_.size(); ++i) {
      const bool is_data = i == 0 || i == 3;
      const bool may_be_tile = i <= 4;
      const Type single =
          is_data && !in_[i].is_tile() ? pointer_to(scalar) : Type{is_data ? scalar : Scalar::I64};
      require((may_be_tile ? in_[i].element() : in_[i]) == single, "wrong types");
    }
    for (const char* name : {"rows", "columns", "likelyRows", "likelyColumns"}) {
      require(attribute<int64_t>(name) > 0, "an attribute is out of range");
    }
    require(!in_[1].is_tile() || (in_[2].is_tile() && attribute<int64_t>("run") > 0),
            "offsets of rows need offsets of runs");
  }

  void check_dot() const {
    const bool scaled = op_.kind == DotScaled;
    const size_t second = 1 + (scaled && op_.attrs.has("lhsScale"));
    const size_t operands = second + 2 + (scaled && op_.attrs.has("rhsScale"));
    arity(operands, operands, 1);
    result_is(in_.back());
    const Shape& a = in_[0].shape;
    const Shape& b = in_[second].shape;
    const Shape& c = out_[0].shape;
    const size_t rank = c.size();
    require(rank >= 2 && a.size() == rank && b.size() == rank, "ranks differ or are too low");
    require(std::ranges::all_of(in_, holds_numbers), "operands must hold numbers");
    if (scaled) {
      for (const Type& type : in_) require(type.shape.size() == rank, "ranks differ");
      one_of("lhs", {"e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "bf16", "fp16"});
      one_of("rhs", {"e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "bf16", "fp16"});
      return;
    }
    require(std::equal(a.begin(), a.end() - 1, c.begin()) &&
                std::equal(b.begin(), b.end() - 2, c.begin()) && b.back() == c.back() &&
                a.back() == b[rank - 2],
            "the shapes do not multiply");
  }

  void check_combiner() const {
    const int64_t axis = index("axis", in_[0].rank());
    if (op_.kind == Scan) index("reverse", 2);
    Types elements;
    Types results;
    for (const Type& type : in_) {
      elements.push_back(type.element());
      results.push_back(op_.kind == Scan ? type : type.with_shape(without(type.shape, axis)));
    }
    require(out_ == results, "wrong result types");
    Types args = elements;
    args.insert(args.end(), elements.begin(), elements.end());
    require(region(0, args) == elements, "the region yields the wrong types");
  }

  void check_map() const {
    constexpr int64_t kLargestPack = 1024;
    const int64_t pack = index("pack", kLargestPack + 1);
    require(pack > 0, "`pack` must be positive");
    const auto packed = [&](const Types& tiles) {
      Types elements;
      for (const Type& type : tiles) {
        require(type.shape == in_[0].shape, "shapes differ");
        elements.insert(elements.end(), pack, type.element());
      }
      return elements;
    };
    require(region(0, packed(in_)) == packed(out_), "the region yields the wrong types");
  }

  void check_control() const {
    const auto starts_with_flag = [](const Types& list) {
      require(!list.empty() && list[0] == Type{Scalar::I1}, "the condition must be one I1");
    };
    switch (op_.kind) {
      case For: {
        arity(3, kAny, kAny);
        require(holds_ints(in_[0]) && !in_[0].is_tile() && in_[1] == in_[0] && in_[2] == in_[0],
                "the bounds and the step must be integers of one type");
        require(Types(in_.begin() + 3, in_.end()) == out_, "wrong result types");
        require(region(0, Types(in_.begin() + 2, in_.end())) == out_, "wrong yielded types");
        break;
      }
      case While: {
        const Types passed = region(0, in_, Condition);
        starts_with_flag(passed);
        require(Types(passed.begin() + 1, passed.end()) == out_, "wrong result types");
        require(region(1, out_) == in_, "wrong yielded types");
        break;
      }
      case If:
        arity(1, 1, kAny);
        starts_with_flag(in_);
        require(region(0, {}) == out_ && region(1, {}) == out_, "wrong yielded types");
        break;
      case Condition:
      case CondBranch:
      case Assume:
        arity(1, op_.kind == Condition ? kAny : 1, 0);
        starts_with_flag(in_);
        break;
      case Branch: arity(0, 0, 0); break;
      case Return:
        arity(0, kAny, 0);
        require(in_ == function_.result_types, "these are not the function's result types");
        break;
      case Call: attribute<std::string>("callee"); break;
      case Assert:
        arity(1, 1, 0);
        require(in_[0] == in_[0].with_scalar(Scalar::I1), "the condition must hold I1");
        attribute<std::string>("message");
        break;
      case Print:
        arity(0, kAny, 0);
        attribute<std::string>("prefix");
        index("hex", 2);
        require(attribute<std::vector<int64_t>>("isSigned").size() == in_.size(),
                "`isSigned` needs one entry per operand");
        break;
      default: arity(0, kAny, 0); break;
    }
  }

  const Function& function_;
  const Op& op_;
  Types in_;
  Types out_;
};

std::string describe_types(const Function& function, const std::vector<Value>& values) {
  std::vector<std::string> types;
  for (const Value value : values) {
    const bool known = value && static_cast<size_t>(value.id) < function.types.size();
    types.push_back(known ? cat(function.type(value)) : "?");
  }
  return join(types);
}

}  // namespace

std::optional<std::string> find_fault(const Function& function, const Op& op) {
  try {
    OpChecker(function, op).check();
    return std::nullopt;
  } catch (const Fault& fault) {
    return cat(info(op.kind).name, " : (", describe_types(function, op.operands), ") -> (",
               describe_types(function, op.results), "): ", fault.message);
  }
}

void verify(const Function& function, const Op& op) {
  if (const auto fault = find_fault(function, op)) TF_FAIL("in ", function.name, ", ", *fault);
}

}  // namespace tilefuse::tile
