#include "cpu/roots.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "cpu/diagnostics.h"
#include "cpu/floats.h"
#include "cpu/prefetch.h"
#include "runtime/cpu_abi.h"
#include "support/error.h"
#include "tile/attributes.h"

namespace tilefuse::cpu {

using tile::Op;
using tile::OpKind;
using tile::Value;

namespace {

/// Fills a tile's buffer.
class Keep : public RootEmitter {
 public:
  Keep(NestState& state, Value value)
      : state_(state), value_(value), type_(state.context.type(value)) {}

  void begin() override { buffer_ = state_.context.allocate(value_); }

  void emit(const std::vector<Lanes>& inputs, const Trip& trip) override {
    write(inputs[0].value, trip.lanes);
  }

  void emit_repeated(const Vals& inputs, Val begin) override {
    Code& code = state_.context.code;
    const Val row = state_.evaluator.address(
        buffer_, type_, state_.evaluator.pinned(index(), state_.inner(), code.index(0)));
    const Val vector = code.splat(inputs[0], state_.lanes);
    code.loop(begin, state_.context.length(state_.nest.shape.back()), state_.lanes,
              [&](Val at) { store_scratch(vector, code.offset(row, at * element_bytes(type_))); });
  }

  void end() override { state_.context[value_] = buffer_; }

 protected:
  void write(Val value, int lanes) {
    store_scratch(state_.context.code.splat(value, lanes),
                  state_.evaluator.address(buffer_, type_, index()), state_.evaluator.active());
  }

  NestState& state_;

 private:
  Index index() const { return natural_index(type_.shape); }

  Value value_;
  const tile::Type& type_;
  Val buffer_;
};

class Store final : public RootEmitter {
 public:
  Store(NestState& state, const Op& op) : state_(state), op_(op) {}

  void emit(const std::vector<Lanes>& inputs, const Trip& trip) override {
    Context& context = state_.context;
    const Val active = state_.evaluator.active();
    const auto store = [&] {
      const Val mask = inputs.size() > 2 ? inputs[2].value & active : active;
      check_bounds(context, op_, inputs[0], mask);
      const bool streams = op_.attrs.has(tile::kStreams) && trip.in_body && inputs.size() == 2;
      streams ? stream_lanes(inputs[0], inputs[1].value)
              : store_lanes(inputs[0], inputs[1].value, mask);
    };
    if (!state_.stores_directly || trip.in_body) return store();

    const tile::Type& type = context.type(op_.operands[1]);
    const Val waiting =
        state_.evaluator.address(context.allocate(context.storage.of_deferred_store.at(&op_), type),
                                 type, natural_index(type.shape));
    const auto defer = [&] {
      store_scratch(context.code.splat(inputs[1].value, trip.lanes), waiting, active);
    };
    context.code.when(state_.stores_directly, store, defer);
  }

 private:
  NestState& state_;
  const Op& op_;
};

/// Lanes that are not known to be consecutive are passed over.
class Prefetch final : public RootEmitter {
 public:
  Prefetch(NestState& state, const Op& op)
      : code_(state.context.code),
        bytes_(element_bytes(state.context.type(op.operands[0]).pointee())) {}

  void emit(const std::vector<Lanes>& inputs, const Trip& trip) override {
    const Lanes& pointers = inputs[0];
    if (!pointers.first || pointers.step.known() != bytes_) return;
    for (int at = 0; at < trip.lanes * bytes_; at += Prefetcher::kLineBytes) {
      code_.prefetch(code_.offset(pointers.first, at), Code::Cache::Second);
    }
  }

 private:
  Code& code_;
  int bytes_;
};

class Assert final : public RootEmitter {
 public:
  Assert(NestState& state, const Op& op) : state_(state), op_(op) {}

  void emit(const std::vector<Lanes>& inputs, const Trip& /*trip*/) override {
    const Val holds = inputs[0].value;
    emit_assert(state_.context, op_,
                holds.is_vector() ? holds | ~state_.evaluator.active() : holds);
  }

 private:
  NestState& state_;
  const Op& op_;
};

class AtomicUpdate final : public Keep {
 public:
  AtomicUpdate(NestState& state, const Op& op) : Keep(state, op.results[0]), op_(op) {}

  void emit(const std::vector<Lanes>& inputs, const Trip& /*trip*/) override {
    Vals operands;
    for (const Lanes& input : inputs) operands.push_back(input.value);
    const Val old = emit_atomic(state_.context, op_, operands);
    if (state_.context.analysis.is_used(op_.results[0])) write(old, 1);
  }

 private:
  const Op& op_;
};

class Histogram final : public RootEmitter {
 public:
  Histogram(NestState& state, const Op& op)
      : context_(state.context),
        result_(op.results[0]),
        bins_(context_.elements(context_.type(result_).shape)),
        count_(register_type(context_.type(result_))) {}

  void begin() override {
    Code& code = context_.code;
    buffer_ = context_.allocate(result_);
    code.loop(code.index(0), bins_, 1, [&](Val bin) { code.store(code.zero(count_), at(bin)); });
  }

  void emit(const std::vector<Lanes>& inputs, const Trip& /*trip*/) override {
    Code& code = context_.code;
    const Val bin = convert(inputs[0].value, kI64, Sign::Unsigned);
    Val counts = below_unsigned(bin, bins_);
    if (inputs.size() > 1) counts = counts & inputs[1].value;
    code.when(counts, [&] { code.store(code.load(count_, at(bin)) + 1, at(bin)); });
  }

  void end() override { context_[result_] = buffer_; }

 private:
  Val at(Val bin) const { return context_.code.offset(buffer_, bin * count_.element_bytes()); }

  Context& context_;
  Value result_;
  Val bins_;
  Ty count_;
  Val buffer_;
};

/// Applies `update` to memory, again and again until no other thread has come between.
Val update_by_exchange(Context& context, const Op& op, Val pointer, Ty type,
                       const std::function<Val(Val)>& update) {
  Code& code = context.code;
  const Ty bits = type.as_int();
  const Variable old(code.load(bits, pointer, true));
  const auto updated = [&] { return bitcast(update(bitcast(old.get(), type)), bits); };
  const auto contend = [&] {
    Label retry = code.new_label();
    Label done = code.new_label();
    code.jump(retry);
    code.move_to(retry);
    const Val expected = old.get();
    old.set(code.compare_exchange(pointer, expected, updated()));
    code.branch(equal(old.get(), expected), done, retry, Odds::Likely);
    code.move_to(done);
  };
  const Val concurrent = context.frame_field(offsetof(runtime::cpu_abi::Frame, concurrent), kI64);
  // Other launches may be at work on a user's tensor, but not on memory that is restricted to this.
  const bool is_private =
      std::ranges::all_of(context.analysis.origins(op.operands[0]),
                          [&](int origin) { return context.analysis.is_restrict(origin); });
  code.when(differ(concurrent, 0) | code.boolean(!is_private), contend,
            [&] { code.store(updated(), pointer); });
  return bitcast(old.get(), type);
}

Val read_modify_write(Context& context, const Op& op, Val pointer, Val value) {
  static const std::map<std::string_view, Atomic> kOnIntegers{
      {"exch", Atomic::Exchange}, {"add", Atomic::Add},   {"and", Atomic::And},
      {"or", Atomic::Or},         {"xor", Atomic::Xor},   {"min", Atomic::Min},
      {"max", Atomic::Max},       {"umin", Atomic::UMin}, {"umax", Atomic::UMax}};
  Code& code = context.code;
  const std::string& name = op.attrs.text("op");
  const tile::Type& type = context.type(op.results[0]);
  if (name == "fadd" || (is_float(type.scalar) && (name == "min" || name == "max"))) {
    return update_by_exchange(context, op, pointer, value.type(), [&](Val old) {
      const Val a = widen(old, type.scalar);
      const Val b = widen(value, type.scalar);
      const Intrinsic extremum = name == "min" ? Intrinsic::MinNum : Intrinsic::MaxNum;
      return narrow(name == "fadd" ? a + b : code.intrinsic(extremum, {a, b}), type.scalar);
    });
  }
  const auto found = kOnIntegers.find(name);
  if (found == kOnIntegers.end()) {
    fail(ErrorKind::Unsupported, "the atomic operation '", name, "' cannot run on a CPU",
         describe_place(context.module, op.location));
  }
  if (value.type() == kI1) {
    return differ(code.atomic(found->second, pointer, convert(value, kI8, Sign::Unsigned)), 0);
  }
  return bitcast(code.atomic(found->second, pointer, bitcast(value, value.type().as_int())),
                 value.type());
}

}  // namespace

Val emit_atomic(Context& context, const Op& op, const Vals& operands) {
  Code& code = context.code;
  const Val pointer = operands[0];
  const Ty type = operands[1].type();
  const Val mask = mask_of(op) ? operands[2] : code.boolean(true);
  check_bounds(context, op, {pointer}, mask);
  if (op.kind == OpKind::AtomicCas) {
    const Ty bits = type.as_int();
    return bitcast(
        code.compare_exchange(pointer, bitcast(operands[1], bits), bitcast(operands[2], bits)),
        type);
  }
  return code.choose(
      mask, [&] { return read_modify_write(context, op, pointer, operands[1]); },
      [&] { return code.zero(type); });
}

std::unique_ptr<RootEmitter> make_root_emitter(NestState& state, const Root& root) {
  if (root.op == nullptr) return std::make_unique<Keep>(state, root.kept);
  const Op& op = *root.op;
  switch (op.kind) {
    case OpKind::Store: return std::make_unique<Store>(state, op);
    case OpKind::Prefetch: return std::make_unique<Prefetch>(state, op);
    case OpKind::Assert: return std::make_unique<Assert>(state, op);
    case OpKind::AtomicRmw:
    case OpKind::AtomicCas: return std::make_unique<AtomicUpdate>(state, op);
    case OpKind::Histogram: return std::make_unique<Histogram>(state, op);
    case OpKind::Reduce:
    case OpKind::Scan: return make_combining_emitter(state, op);
    default: TF_FAIL(info(op.kind).name, " is no root of a nest");
  }
}

}  // namespace tilefuse::cpu
