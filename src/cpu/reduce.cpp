#include <algorithm>
#include <limits>

#include "cpu/elementwise.h"
#include "cpu/floats.h"
#include "cpu/roots.h"

namespace tilefuse::cpu {

using tile::Op;
using tile::OpKind;
using tile::Value;

namespace {

/// What some elements combine to, per lane. A lane that has seen none is not `valid`, which is how
/// a combine function does without an identity.
struct Partial {
  Vals values;
  Val valid;

  Partial map(const std::function<Val(Val)>& change) const {
    Partial result{{}, change(valid)};
    for (const Val value : values) result.values.push_back(change(value));
    return result;
  }
};

/// The region of a Reduce or a Scan.
class Combiner {
 public:
  Combiner(Context& context, const Op& op)
      : context_(context), op_(op), block_(op.regions[0].blocks[0]) {}

  /// No elements at all.
  Partial nothing() const {
    Partial partial{{}, context_.code.boolean(true)};
    for (size_t i = 0; i < op_.operands.size(); ++i) {
      const Val value = identity(i, false);
      if (!value) partial.valid = context_.code.boolean(false);
      partial.values.push_back(value ? value : context_.code.zero(type_of(i)));
    }
    return partial;
  }

  /// The result for an axis of length 0: the identity if the region is a plain op, or else 0.
  Val empty_result(size_t i) const {
    const Val value = identity(i, true);
    return value ? value : context_.code.zero(type_of(i));
  }

  Ty type_of(size_t i) const { return register_type(context_.type(op_.operands[i])); }

  Partial merge(const Partial& a, const Partial& b) const {
    const Val both = a.valid & b.valid;
    const Vals combined = combine(a.values, b.values, both);
    Partial result{{}, a.valid | b.valid};
    for (size_t i = 0; i < combined.size(); ++i) {
      result.values.push_back(select(both, combined[i], select(a.valid, a.values[i], b.values[i])));
    }
    return result;
  }

 private:
  Vals combine(const Vals& left, const Vals& right, Val needed) const {
    Vals args = left;
    args.insert(args.end(), right.begin(), right.end());
    if (!combines_lanes(op_)) {
      // The region may have effects, so it runs only on real elements.
      std::vector<Variable> results(left.begin(), left.end());
      context_.code.when(needed, [&] {
        const Vals yielded = context_.emit_block(block_, args);
        for (size_t i = 0; i < yielded.size(); ++i) results[i].set(yielded[i]);
      });
      Vals values;
      for (const Variable& result : results) values.push_back(result.get());
      return values;
    }
    for (size_t i = 0; i < args.size(); ++i) context_[block_.args[i]] = args[i];
    for (const Op& inner : block_.ops) {
      Vals operands;
      for (const Value operand : inner.operands) operands.push_back(context_[operand]);
      if (inner.kind == OpKind::Yield) return operands;
      context_[inner.results[0]] = compute(context_, inner, operands);
    }
    return {};
  }

  /// Null unless result `i` is one well-known op on the two elements of operand `i`.
  Val identity(size_t i, bool as_result) const {
    const Op* op = context_.analysis.definition(block_.ops.back().operands[i]);
    const std::vector<Value> pair{block_.args[i], block_.args[i + op_.operands.size()]};
    if (op == nullptr || !combines_lanes(op_) || !std::ranges::is_permutation(op->operands, pair)) {
      return {};
    }
    const Ty type = type_of(i);
    const auto integer = [&](int64_t value) { return context_.code.integer(type, value); };
    const auto real = [&](double value) {
      const tile::Scalar scalar = context_.type(op_.operands[i]).scalar;
      return type.bits > 8 ? float_constant(context_.code, scalar, value) : Val();
    };
    const int64_t lowest = std::numeric_limits<int64_t>::min() >> (64 - type.bits);
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    switch (op->kind) {
      case OpKind::AddI:
      case OpKind::OrI:
      case OpKind::XorI:
      case OpKind::MaxUI: return integer(0);
      case OpKind::MulI: return integer(1);
      case OpKind::AndI:
      case OpKind::MinUI: return integer(-1);
      case OpKind::MaxSI: return integer(lowest);
      case OpKind::MinSI: return integer(~lowest);
      case OpKind::AddF: return real(as_result ? 0.0 : -0.0);
      case OpKind::MulF: return real(1);
      case OpKind::MaximumF: return real(-kInfinity);
      case OpKind::MinimumF: return real(kInfinity);
      case OpKind::MaxNumF:
      case OpKind::MinNumF: return real(std::numeric_limits<double>::quiet_NaN());
      default: return {};
    }
  }

  Context& context_;
  const Op& op_;
  const tile::Block& block_;
};

/// A Partial that a loop carries.
class Accumulator {
 public:
  Accumulator() = default;
  Accumulator(const Combiner& combiner, int lanes, bool lanes_fill_together) {
    const Partial start = combiner.nothing();
    Code& code = start.valid.code();
    for (const Val value : start.values) values_.emplace_back(code.splat(value, lanes));
    always_valid_ = start.valid.known() == 1;
    valid_ = Variable(code.splat(start.valid, lanes_fill_together ? 1 : lanes));
  }

  Partial get() const {
    Partial partial{{}, valid_.get()};
    if (always_valid_) partial.valid = partial.valid.code().boolean(true);
    for (const Variable& value : values_) partial.values.push_back(value.get());
    return partial;
  }

  void set(const Partial& partial) const {
    for (size_t i = 0; i < values_.size(); ++i) values_[i].set(partial.values[i]);
    if (!always_valid_) valid_.set(partial.valid);
  }

 private:
  std::vector<Variable> values_;
  Variable valid_;
  bool always_valid_ = false;
};

/// What reductions and scans share: results that lie in buffers or, if scalars, in variables.
class Combining : public RootEmitter {
 public:
  Combining(NestState& state, const Op& op)
      : state_(state),
        context_(state.context),
        code_(context_.code),
        op_(op),
        combiner_(context_, op),
        index_(natural_index(context_.type(op.operands[0]).shape)),
        axis_(op.attrs.integer("axis")),
        coordinate_(index_[axis_]) {
    if (op.kind == OpKind::Reduce) index_.erase(index_.begin() + axis_);
  }

  void begin() override {
    for (size_t i = 0; i < op_.results.size(); ++i) {
      const Value result = op_.results[i];
      const tile::Type& type = context_.type(result);
      places_.push_back(type.is_tile()
                            ? context_.allocate(result)
                            : code_.stack({combiner_.type_of(i).kind, 8 * element_bytes(type)}));
      const tile::Dim length = context_.type(op_.operands[0]).shape[axis_];
      if (op_.kind == OpKind::Scan || !tile::is_dynamic(length)) continue;
      code_.when(equal(context_.length(length), 0), [&] {
        code_.loop(code_.index(0), context_.elements(type.shape), 1, [&](Val at) {
          store_scratch(combiner_.empty_result(i),
                        code_.offset(places_[i], at * element_bytes(type)));
        });
      });
    }
  }

  void end() override {
    for (size_t i = 0; i < op_.results.size(); ++i) {
      const bool is_tile = context_.type(op_.results[i]).is_tile();
      context_[op_.results[i]] =
          is_tile ? places_[i] : load_scratch(combiner_.type_of(i), places_[i]);
    }
  }

 protected:
  Partial partial_of(const std::vector<Lanes>& inputs, int lanes, Val valid) const {
    Partial partial{{}, valid};
    for (const Lanes& input : inputs) partial.values.push_back(code_.splat(input.value, lanes));
    return partial;
  }

  /// One for each result.
  Vals addresses(const Index& index) const {
    Vals found;
    for (size_t i = 0; i < places_.size(); ++i) {
      found.push_back(state_.evaluator.address(places_[i], context_.type(op_.results[i]), index));
    }
    return found;
  }

  void write(const Partial& partial, int lanes, const Vals& to) const {
    for (size_t i = 0; i < to.size(); ++i) {
      store_scratch(code_.splat(partial.values[i], lanes), to[i], state_.evaluator.active());
    }
  }

  void write(const Partial& partial, int lanes) const { write(partial, lanes, addresses(index_)); }

  NestState& state_;
  Context& context_;
  Code& code_;
  const Op& op_;
  Combiner combiner_;
  Index index_;  ///< Of the results.
  int64_t axis_;
  int coordinate_;
  Vals places_;
};

/// Reduces along the inner loop, in registers. The body has accumulators of its own, several
/// vectors wide, which hides the latency of combining.
class RowReduction final : public Combining {
 public:
  using Combining::Combining;

  void begin_row() override {
    edges_ = Accumulator(combiner_, state_.lanes, false);
    body_ = Accumulator(combiner_, state_.body_lanes, true);
  }

  void emit(const std::vector<Lanes>& inputs, const Trip& trip) override {
    const Accumulator& accumulator = trip.in_body ? body_ : edges_;
    (trip.in_body ? has_body_ : has_edges_) = true;
    accumulator.set(combiner_.merge(accumulator.get(),
                                    partial_of(inputs, trip.lanes, state_.evaluator.active())));
  }

  /// Combining a value with itself doubles it, so this takes a step per bit of the count.
  void emit_repeated(const Vals& inputs, Val begin) override {
    const Variable count((context_.length(state_.nest.shape.back()) - begin) / state_.lanes);
    const Accumulator power(combiner_, 1, true);
    power.set({inputs, code_.boolean(true)});
    Label head = code_.new_label();
    Label done = code_.new_label();
    code_.jump(head);
    code_.move_to(head);
    const Partial current{power.get().values, code_.boolean(true)};
    edges_.set(combiner_.merge(edges_.get(), {current.values, differ(count.get() & 1, 0)}));
    power.set(combiner_.merge(current, current));
    count.set(count.get() >> 1);
    code_.branch(count.get() > 0, head, done);
    code_.move_to(done);
  }

  void end_row() override {
    Partial total = has_body_ ? fold(body_.get(), state_.body_lanes, state_.lanes) : edges_.get();
    if (has_body_ && has_edges_) total = combiner_.merge(total, edges_.get());
    write(fold(total, state_.lanes, 1), 1);
  }

 private:
  Partial fold(Partial partial, int from, int to) const {
    for (int half = from / 2; half >= to; half /= 2) {
      partial = combiner_.merge(partial.map([&](Val v) { return code_.slice(v, 0, half); }),
                                partial.map([&](Val v) { return code_.slice(v, half, half); }));
    }
    return partial;
  }

  Accumulator edges_;
  Accumulator body_;
  bool has_edges_ = false;
  bool has_body_ = false;
};

/// Scans along the inner loop: within a vector by doubling shifts, then onto the running total.
class RowScan final : public Combining {
 public:
  using Combining::Combining;

  void begin_row() override { total_ = Accumulator(combiner_, 1, true); }

  void emit(const std::vector<Lanes>& inputs, const Trip& trip) override {
    Partial partial = partial_of(inputs, trip.lanes, code_.boolean(true));
    for (int distance = 1; distance < trip.lanes; distance *= 2) {
      std::vector<int> picks(trip.lanes);
      for (int lane = 0; lane < trip.lanes; ++lane) picks[lane] = std::max(lane - distance, 0);
      Partial earlier{{}, code_.iota(kI32.with_lanes(trip.lanes)) >= distance};
      for (const Val value : partial.values)
        earlier.values.push_back(code_.shuffle(value, value, picks));
      partial = {combiner_.merge(earlier, partial).values, code_.boolean(true)};
    }
    partial = combiner_.merge(total_.get(), partial);
    write(partial, trip.lanes);
    total_.set(partial.map([&](Val value) { return code_.extract(value, trip.lanes - 1); }));
  }

 private:
  Accumulator total_;
};

/// Reduces or scans along an outer loop, by combining each vector with one already in the result.
class ColumnCombining final : public Combining {
 public:
  using Combining::Combining;

  void emit(const std::vector<Lanes>& inputs, const Trip& trip) override {
    const Partial next = partial_of(inputs, trip.lanes, code_.boolean(true));
    if (coordinate_ == kZero) return write(next, trip.lanes);

    const bool reverse = is_reverse_scan(op_);
    const Val position = state_.evaluator.position(coordinate_);
    const Val start =
        reverse ? context_.length(state_.nest.shape[coordinate_]) - 1 : code_.index(0);
    Index previous = index_;
    if (op_.kind == OpKind::Scan) {
      previous = state_.evaluator.pinned(previous, coordinate_, position + (reverse ? 1 : -1));
    }
    // The evaluator remembers addresses, so they must be made ahead of the branch.
    const Vals places = addresses(previous);
    const Vals results = addresses(index_);
    const auto store = [&](const Partial& partial) { write(partial, trip.lanes, results); };
    const auto combine = [&] {
      Partial earlier{{}, code_.boolean(true)};
      for (const Val place : places) {
        const Ty type = combiner_.type_of(earlier.values.size());
        earlier.values.push_back(load_scratch(type.with_lanes(trip.lanes), place));
      }
      store(combiner_.merge(earlier, next));
    };
    // A branch that goes one way for a whole row costs less than choosing in every lane.
    code_.when(differ(position, start), combine, [&] { store(next); }, Odds::Likely);
  }
};

}  // namespace

std::unique_ptr<RootEmitter> make_combining_emitter(NestState& state, const Op& op) {
  const int coordinate = coordinate_of(state.context.analysis, op);
  if (coordinate == kZero || coordinate != state.inner()) {
    return std::make_unique<ColumnCombining>(state, op);
  }
  if (op.kind == OpKind::Scan) return std::make_unique<RowScan>(state, op);
  return std::make_unique<RowReduction>(state, op);
}

}  // namespace tilefuse::cpu
