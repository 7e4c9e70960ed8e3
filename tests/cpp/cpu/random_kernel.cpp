#include "cpu/random_kernel.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "tile/builder.h"

namespace tilefuse::cpu::testing {
namespace {

using namespace tile;
using enum OpKind;
using enum Scalar;

constexpr int kScalarParams = 4;

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  RandomKernel run() {
    RandomKernel kernel;
    kernel.pointers_may_overlap = chance(2);
    Function& function = kernel.module.functions.emplace_back();
    function.name = "random";
    Builder b(function);
    Attributes attrs;
    if (!kernel.pointers_may_overlap) attrs.set("tf.restrict", int64_t{1});
    for (int i = 0; i < RandomKernel::kPointers; ++i) {
      pointers_.push_back(b.add_param(pointer_to(I32), {}, attrs));
    }
    for (int i = 0; i < kScalarParams; ++i) {
      kernel.scalars.push_back(i == 0 ? 1 : below(chance(2) ? 70 : 10));
      scalars_.push_back(b.add_param({I64}));
    }

    const bool dynamic = chance(3);
    for (int rank = 1 + below(3); std::ssize(full_) < rank;) {
      const bool is_last = std::ssize(full_) == rank - 1;
      if (dynamic && chance(2)) {
        const int64_t length = below(is_last ? 80 : 11);
        kernel.scalars.push_back(length);
        const Value given = b.add_param({I64});
        full_.push_back(b.extent(chance(2) ? given : b.apply(MinSI, {given, b.integer(I64, 80)})));
        lengths_[full_.back()] = length;
      } else {
        full_.push_back(is_last
                            ? pick<Dim>({1, 2, 3, 8, 13, 16, 32, 64, 70})
                            : pick<Dim>({1, 2, 3, 4, 8, std::ssize(full_) == rank - 2 ? 19 : 2}));
      }
    }
    pool_ = {load(b, full_)};
    statements(b, 3 + below(14), 0);
    for (int i = 0; i < 2; ++i) store(b, recent());
    b.finish();
    return kernel;
  }

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool chance(int one_in) { return below(one_in) == 0; }

  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices[below(std::ssize(choices))];
  }

  int64_t length(Dim dim) const { return is_dynamic(dim) ? lengths_.at(dim) : dim; }
  Scalar any_scalar() { return pick<Scalar>({I8, I16, I32, I32, I64, F16, BF16, F32, F32, F64}); }
  Value recent() {
    return pool_[pool_.size() - 1 - below(std::min<int64_t>(std::ssize(pool_), 4))];
  }

  Shape thinned(Shape shape) {
    for (Dim& dim : shape) dim = chance(3) ? 1 : dim;
    return shape;
  }

  Value cast(Builder& b, Value value, Scalar to) {
    const Scalar from = b.type(value).scalar;
    if (from == to) return value;
    if (is_float(from) && is_float(to) && bit_width(from) == bit_width(to)) {
      return cast(b, cast(b, value, F32), to);
    }
    const bool widens = bit_width(to) > bit_width(from);
    if (is_float(from)) {
      return b.convert(is_float(to) ? (widens ? ExtF : TruncF) : pick<OpKind>({FPToSI, FPToUI}),
                       value, to);
    }
    if (is_float(to)) return b.convert(pick<OpKind>({SIToFP, UIToFP}), value, to);
    return b.convert(widens ? pick<OpKind>({ExtSI, ExtUI}) : TruncI, value, to);
  }

  Value small_scalar(Builder& b, Scalar type) {
    if (chance(3)) return b.integer(type, below(40));
    return cast(b, pick(scalars_), type);
  }

  /// Positions along one axis, as users and as the scheduler write them.
  Value positions(Builder& b, const Shape& shape, int axis, Scalar type) {
    if (type == I64 || is_dynamic(shape[axis])) {
      Shape line(shape.size(), 1);
      line[axis] = shape[axis];
      return cast(b, b.iota(line, axis), type);
    }
    Value range = b.make_range(shape[axis]);
    for (int other = 0; other < std::ssize(shape); ++other) {
      if (other != axis) range = b.expand_dims(range, other);
    }
    return range;
  }

  Value mask(Builder& b, const Shape& shape) {
    if (shape.empty())
      return b.compare(IntPredicate::Slt, small_scalar(b, I32), small_scalar(b, I32));
    if (chance(8)) return b.compare(IntPredicate::Sgt, like(b, shape, I32), b.integer(I32, 0));
    if (!masks_.empty() && chance(2) && b.type(masks_.back()).shape == shape) return masks_.back();
    const Scalar type = pick<Scalar>({I32, I64});
    const int axis = static_cast<int>(chance(3) ? below(std::ssize(shape)) : shape.size() - 1);
    Value left = positions(b, shape, axis, type);
    if (chance(4)) left = b.apply(MulI, {left, b.integer(type, pick<int64_t>({-3, -1, 2}))});
    if (chance(3)) left = b.apply(pick<OpKind>({AddI, SubI}), {left, small_scalar(b, type)});
    Value right = chance(5) ? positions(b, shape, 0, type) : small_scalar(b, type);
    if (chance(10)) {
      const Value near_overflow = b.integer(type, (type == I32 ? INT32_MAX : INT64_MAX) - 20);
      left = b.apply(AddI, {left, near_overflow});
      right = b.apply(AddI, {right, near_overflow});
    }
    if (chance(8)) std::swap(left, right);
    const auto predicate = chance(2) ? IntPredicate::Slt : static_cast<IntPredicate>(below(10));
    Value result = b.broadcast(b.compare(predicate, left, right), shape);
    if (chance(3)) result = b.apply(chance(5) ? OrI : AndI, {result, mask(b, shape)});
    masks_.push_back(result);
    return result;
  }

  /// With `distinct`, no two elements share an address.
  Value pointers(Builder& b, const Shape& shape, Scalar element, bool distinct) {
    Value base = b.create(Bitcast, {pick(pointers_)}, pointer_to(element));
    if (chance(3)) base = b.add_ptr(base, small_scalar(b, I32));
    if (shape.empty()) return base;

    std::vector<int> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (chance(5)) std::ranges::shuffle(order, random_);
    const bool strided = chance(3);
    const Scalar type = strided ? I64 : pick<Scalar>({I32, I64});
    Values strides(shape.size());
    int64_t stride = chance(6) ? 2 : 1;
    for (const int axis : order) {
      strides[axis] = b.integer(type, !distinct && chance(8) ? 0 : stride);
      if (chance(6)) strides[axis] = b.apply(MulI, {strides[axis], cast(b, scalars_[0], type)});
      stride *= std::max<int64_t>(length(shape[axis]), 1);
    }
    if (strided) return b.strided(base, strides, shape);

    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      Value along = positions(b, shape, axis, type);
      const Value count = b.integer(type, std::max<int64_t>(length(shape[axis]), 1));
      if (chance(8)) along = b.apply(RemSI, {b.apply(AddI, {along, small_scalar(b, type)}), count});
      if (!distinct && chance(10)) along = b.apply(RemUI, {like(b, thinned(shape), type), count});
      base = b.add_ptr(base, b.apply(MulI, {along, strides[axis]}));
    }
    return b.broadcast(base, shape);
  }

  Value load(Builder& b, const Shape& shape) {
    const Scalar type = any_scalar();
    const Value from = pointers(b, shape, type, false);
    if (chance(3)) return b.load(from);
    return b.load(from, mask(b, shape), cast(b, small_scalar(b, I32), type));
  }

  void store(Builder& b, Value value) {
    const Type type = b.type(value);
    if (is_float(type.scalar)) {
      // Which NaN an op gives is open.
      value = b.select(b.compare(FloatPredicate::Ord, value, value), value, b.real(type.scalar, 7));
    }
    b.store(pointers(b, type.shape, type.scalar, true), value,
            chance(3) ? Value() : mask(b, type.shape));
  }

  /// A value of that type, from the pool if one fits.
  Value like(Builder& b, const Shape& shape, Scalar scalar) {
    for (int attempt = 0; attempt < 4 && !pool_.empty(); ++attempt) {
      const Value value = pick(pool_);
      const Shape own = b.type(value).shape;
      const auto fits = [](Dim a, Dim c) { return a == c || a == 1; };
      if (own.empty() || std::ranges::equal(own, shape, fits)) {
        return b.broadcast(cast(b, value, scalar), shape);
      }
    }
    const Shape source = thinned(shape);
    return b.broadcast(cast(b, b.load(pointers(b, source, I32, false)), scalar), shape);
  }

  Value arithmetic(Builder& b, Value x) {
    const Type type = b.type(x);
    const Shape shape =
        type.rank() == std::ssize(full_) && chance(2) && fits_full(type.shape) ? full_ : type.shape;
    const Value y = like(b, shape, type.scalar);
    if (chance(6))
      return b.select(mask(b, shape), x,
                      chance(2) ? y : cast(b, small_scalar(b, I32), type.scalar));
    if (is_float(type.scalar)) {
      return b.apply(pick<OpKind>({AddF, SubF, MulF, DivF, MaximumF, MinimumF}), {x, y});
    }
    return b.apply(
        pick<OpKind>({AddI, AddI, SubI, MulI, XorI, AndI, DivSI, RemUI, ShlI, ShrSI, MaxSI, MinUI}),
        {x, y});
  }

  bool fits_full(const Shape& shape) const {
    return std::ranges::equal(shape, full_, [](Dim a, Dim c) { return a == c || a == 1; });
  }

  Value combine(Builder& b, Value x) {
    const Type type = b.type(x);
    const int axis = static_cast<int>(chance(2) ? type.rank() - 1 : below(type.rank()));
    if (length(type.shape[axis]) == 0) return x;
    const bool scans = chance(4);
    const auto finish = [&](const Values& operands, const Builder::Body& body) {
      if (scans) return b.scan(operands, axis, body).back();
      const Value result = b.reduce(operands, axis, body).back();
      return b.type(result).is_tile() && !chance(4) ? b.expand_dims(result, axis) : result;
    };
    if (chance(3)) {
      const Value where = b.broadcast(positions(b, type.shape, axis, I32), type.shape);
      const bool branches = chance(4);
      return finish({cast(b, x, I32), where}, [&](Builder& in, const Values& v) {
        const Value tie = in.apply(AndI, {in.compare(IntPredicate::Eq, v[0], v[2]),
                                          in.compare(IntPredicate::Slt, v[1], v[3])});
        const Value left = in.apply(OrI, {in.compare(IntPredicate::Sgt, v[0], v[2]), tie});
        if (!branches) return Values{in.select(left, v[0], v[2]), in.select(left, v[1], v[3])};
        return in.branch(
            left, [&](Builder&, const Values&) { return Values{v[0], v[1]}; },
            [&](Builder&, const Values&) { return Values{v[2], v[3]}; });
      });
    }
    const OpKind kind = is_float(type.scalar)
                            ? pick<OpKind>({MaximumF, MinimumF})
                            : pick<OpKind>({AddI, AddI, XorI, MaxSI, MinUI, MulI});
    return finish({x}, [&](Builder& in, const Values& v) { return Values{in.apply(kind, v)}; });
  }

  Value rearrange(Builder& b, Value x) {
    Type type = b.type(x);
    const bool is_static = std::ranges::none_of(type.shape, is_dynamic);
    if (!is_static || chance(3)) {
      std::vector<int64_t> order(type.rank());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, random_);
      Shape shape;
      for (const int64_t axis : order) shape.push_back(type.shape[axis]);
      return b.create(Trans, {x}, type.with_shape(shape), {{"order", order}});
    }
    if (chance(3)) {
      const int64_t axis = below(type.rank());
      const Value picks =
          b.apply(RemUI, {like(b, type.shape, I32), b.integer(I32, type.shape[axis])});
      return b.create(Gather, {x, picks}, type, {{"axis", axis}});
    }
    if (chance(2)) {
      Shape paired = type.shape;
      paired.push_back(2);
      Value joined = b.create(Join, {x, like(b, type.shape, type.scalar)}, type.with_shape(paired));
      joined = b.apply(is_float(type.scalar) ? MulF : MulI, {joined, joined});
      return pick(b.append({Split, {joined}}, {type, type}));
    }
    std::ranges::reverse(type.shape);
    return b.create(Reshape, {x}, type);
  }

  Value multiply(Builder& b, Value x) {
    const Shape shape = b.type(x).shape;
    if (shape.size() < 2 || std::ranges::any_of(shape, is_dynamic)) return x;
    Shape right = shape;
    right[shape.size() - 2] = shape.back();
    if (shape.back() > 32) right.back() = 8;
    Shape result = shape;
    result.back() = right.back();
    const Value sum = like(b, result, I32);
    return b.create(Dot, {cast(b, x, I8), like(b, right, I8), sum}, b.type(sum));
  }

  /// A region's body, which yields new values of the same types as `carried`.
  Builder::Body region(const Values& carried, int depth) {
    return [this, carried, depth](Builder& b, const Values& args) {
      const Values outer_pool = pool_;
      const Values outer_masks = masks_;
      for (const Value arg : args) {
        if (!b.type(arg).is_pointer()) pool_.push_back(arg);
      }
      for (const Value arg : args) {
        if (b.type(arg).is_pointer()) pool_.push_back(b.load(arg));
      }
      statements(b, 1 + below(4), depth + 1);
      Values next;
      for (size_t i = 0; i < carried.size(); ++i) {
        const Value now = args.empty() ? carried[i] : args[i + 1];
        const Type type = b.type(now);
        if (type.is_pointer()) {
          next.push_back(b.add_ptr(
              now, chance(3) ? b.apply(AndI, {like(b, type.shape, I32), b.integer(I32, 3)})
                             : small_scalar(b, I32)));
        } else {
          const Value other = like(b, type.shape, type.scalar);
          next.push_back(chance(3) ? other
                                   : b.apply(is_float(type.scalar) ? AddF : AddI, {now, other}));
        }
      }
      pool_ = outer_pool;
      masks_ = outer_masks;
      return next;
    };
  }

  void control(Builder& b, int depth) {
    Values carried{recent(), pick(pool_)};
    if (chance(2)) carried.push_back(pointers(b, full_, I32, false));
    const Values results =
        chance(3)
            ? b.branch(mask(b, {}), region(carried, depth), region(carried, depth))
            : b.loop(b.integer(I32, 0), b.apply(AndI, {small_scalar(b, I32), b.integer(I32, 3)}),
                     b.integer(I32, 1), carried, region(carried, depth));
    for (const Value result : results)
      pool_.push_back(b.type(result).is_pointer() ? b.load(result) : result);
  }

  void statements(Builder& b, int64_t count, int depth) {
    for (int64_t i = 0; i < count; ++i) {
      const Value x = chance(4) ? pick(pool_) : recent();
      const Type type = b.type(x);
      const int64_t choice = below(20);
      if (choice < 3) {
        pool_.push_back(load(b, chance(8) ? Shape() : chance(2) ? full_ : thinned(full_)));
      } else if (choice < 5) {
        store(b, x);
      } else if (choice < 7) {
        pool_.push_back(cast(b, x, any_scalar()));
      } else if (choice < 10 && type.is_tile()) {
        pool_.push_back(combine(b, x));
      } else if (choice == 10 && type.is_tile()) {
        pool_.push_back(chance(3) ? multiply(b, x) : rearrange(b, x));
      } else if (choice == 11 && depth < 2) {
        control(b, depth);
      } else if (choice == 12 && chance(2)) {
        pool_.push_back(b.atomic(pick<std::string>({"add", "umax", "exch"}),
                                 pointers(b, type.shape, I32, true), cast(b, x, I32),
                                 mask(b, type.shape)));
      } else {
        pool_.push_back(arithmetic(b, x));
      }
    }
  }

  std::mt19937_64 random_;
  Values pointers_;
  Values scalars_;  ///< The first is always 1.
  Values pool_;
  Values masks_;
  Shape full_;
  std::map<Dim, int64_t> lengths_;
};

}  // namespace

RandomKernel random_kernel(uint64_t seed) { return Generator(seed).run(); }

}  // namespace tilefuse::cpu::testing
