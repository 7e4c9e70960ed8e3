#include <algorithm>

#include "runtime/chooser.h"
#include "runtime/frame.h"

namespace tilefuse::runtime {
namespace {

bool is_empty(const Layout& layout) {
  return std::ranges::find(layout.sizes, 0) != layout.sizes.end();
}

}  // namespace

/// Takes a list of values into a frame in two passes. The first gives symbols their values, and
/// the second, once the tape has been evaluated, checks everything else.
class Frame::Binder {
 public:
  /// The values are the results of `step`, or else the inputs. Unless it `conforms`, other strides
  /// are an error.
  Binder(Frame& frame, const Step* step, size_t count, bool conforms)
      : frame_(frame), step_(step), conforms_(conforms) {
    pending_.reserve(count);
  }

  void add(const char* role, int position, const Binding& binding, Value value) {
    Pending item{role, position, &binding};
    if (const auto* ref = std::get_if<BufferRef>(&binding)) {
      add_tensor(item, ref->buffer, std::move(value));
    } else if (const auto* scalar = std::get_if<ScalarRef>(&binding)) {
      item.scalar = scalar_bits(item, *scalar, value);
      offer(scalar->slot, item.scalar);
      pending_.push_back(item);
    } else if (const auto* object = std::get_if<ObjectRef>(&binding)) {
      auto* given = std::get_if<Object>(&value);
      if (given == nullptr) reject(item, "must be an object");
      frame_.objects_.at(object->index) = std::move(*given);
    }
  }

  void finish() {
    if (step_ == nullptr) {
      evaluate_at_entry();
    } else if (learned_) {
      evaluate_late();
    }
    for (const Pending& item : pending_) {
      if (const auto* ref = std::get_if<BufferRef>(item.binding)) {
        check_tensor(item, ref->buffer);
      } else {
        check_scalar(item, std::get<ScalarRef>(*item.binding));
      }
    }
  }

 private:
  struct Pending {
    const char* role;
    int position;
    const Binding* binding;
    Layout layout = {};
    int64_t scalar = 0;
  };

  /// How sure a symbol's value is. A stride that addresses nothing is only a last resort.
  enum Certainty : uint8_t { kUnknown, kCertain, kGuessed };

  template <typename... Parts>
  [[noreturn]] void reject(const Pending& item, const Parts&... parts) const {
    if (step_ == nullptr) fail(ErrorKind::Value, item.role, " ", item.position, " ", parts...);
    fail(ErrorKind::Runtime, item.role, " ", item.position, " of ", step_->name, " ", parts...);
  }

  void offer(Slot slot, int64_t value, Certainty certainty = kCertain) {
    uint8_t& known = frame_.known_[slot];
    if (known == kCertain || known == certainty) return;
    if (frame_.program_.tape[slot].kind != sym::Instruction::Kind::Symbol) return;
    frame_.values_[slot] = value;
    known = certainty;
    learned_ = true;
  }

  int64_t scalar_bits(const Pending& item, ScalarRef ref, const Value& value) const {
    const bool real = ref.type == ScalarRef::Type::Real;
    if (const auto* number = std::get_if<double>(&value); number != nullptr && real) {
      return sym::real_bits(*number);
    }
    if (const auto* truth = std::get_if<bool>(&value); truth != nullptr && !real) return *truth;
    if (const auto* integer = std::get_if<int64_t>(&value)) {
      return real ? sym::real_bits(static_cast<double>(*integer)) : *integer;
    }
    reject(item, "must be ", real ? "a float" : "an integer");
  }

  TensorInfo describe(const Pending& item, const Tensor& tensor) const {
    try {
      return frame_.host_.describe(tensor);
    } catch (const UserError& error) {
      reject(item, "is not usable: ", error.what());
    }
  }

  void add_tensor(Pending item, BufferId id, Value value) {
    auto* tensor = std::get_if<Tensor>(&value);
    if (tensor == nullptr) reject(item, "must be a tensor");
    const ProgramFacts::BufferFacts& facts = frame_.facts_.buffers[id];
    if (facts.library_state) {
      frame_.memory_[id] = {std::move(*tensor)};
      return;
    }

    const Buffer& buffer = frame_.program_.buffers[id];
    const auto [data, device, layout] = describe(item, *tensor);
    if (layout.dtype != buffer.dtype) {
      reject(item, "has dtype ", layout.dtype, ", but the graph was compiled for ", buffer.dtype);
    }
    if (device != buffer.device) {
      reject(item, "is on ", device, ", but the graph was compiled for ", buffer.device);
    }
    if (layout.sizes.size() != buffer.sizes.size()) {
      reject(item, "has sizes [", join(layout.sizes), "], but the graph was compiled for rank ",
             buffer.sizes.size());
    }
    const bool empty = is_empty(layout);
    if (data == nullptr && !empty && facts.addressed && !facts.exposed) {
      reject(item, "has sizes [", join(layout.sizes), "] but no memory");
    }
    for (size_t axis = 0; axis < layout.sizes.size(); ++axis) {
      offer(buffer.sizes[axis], layout.sizes[axis]);
      offer(buffer.strides[axis], layout.strides[axis],
            empty || layout.sizes[axis] == 1 ? kGuessed : kCertain);
    }
    item.layout = layout;
    pending_.push_back(item);
    frame_.memory_[id] = {std::move(*tensor), data};
  }

  void compute(Slot slot) {
    const sym::Instruction& step = frame_.program_.tape[slot];
    frame_.values_[slot] = sym::evaluate(step.fn, frame_.values_[step.a], frame_.values_[step.b]);
  }

  bool is_exact(size_t position) {
    const TilingCheck& check = frame_.program_.tilings[position];
    std::vector<int64_t>& key = frame_.launch_scratch_.memo_key;
    key.resize(check.inputs.size() + 1);
    std::ranges::transform(check.inputs, key.begin(), [&](Slot slot) { return frame_[slot]; });
    key.back() = static_cast<int64_t>(position);
    if (const std::optional<bool> known = frame_.facts_.tilings.find(key)) return *known;
    return frame_.facts_.tilings.add(
        key, sym::is_exact(check.tiling, std::span(key).first(check.inputs.size())));
  }

  void evaluate_at_entry() {
    const auto evaluate = [&] {
      for (const Slot slot : frame_.facts_.computed) compute(slot);
    };
    evaluate();
    frame_.known_ = frame_.facts_.known_at_entry;

    const Program& program = frame_.program_;
    for (size_t i = 0; i < program.tilings.size(); ++i) {
      frame_.values_[program.tilings[i].symbol] = is_exact(i) ? 1 : 0;
    }
    if (!program.tilings.empty()) evaluate();
    if (program.choices.empty()) return;
    open_ways(program, frame_.facts_, frame_.values_);
    evaluate();
  }

  void evaluate_late() {
    std::vector<uint8_t>& known = frame_.known_;
    std::ranges::replace(known, kGuessed, kCertain);
    for (const Slot slot : frame_.facts_.computed_late) {
      const sym::Instruction& step = frame_.program_.tape[slot];
      compute(slot);
      known[slot] = known[step.a] && (sym::arity(step.fn) == 1 || known[step.b]);
    }
  }

  bool agrees(Slot slot, int64_t value) const {
    return frame_.values_[slot] == value || !frame_.known_[slot];
  }

  std::string show(std::span<const Slot> slots) const {
    std::vector<int64_t> values;
    for (const Slot slot : slots) values.push_back(frame_[slot]);
    return cat("[", join(values), "]");
  }

  void check_scalar(const Pending& item, ScalarRef ref) const {
    if (agrees(ref.slot, item.scalar)) return;
    const auto text = [&](int64_t bits) {
      return ref.type == ScalarRef::Type::Real ? cat(sym::real_value(bits)) : cat(bits);
    };
    reject(item, "is ", text(item.scalar), ", but the graph expects ", text(frame_[ref.slot]));
  }

  void check_tensor(const Pending& item, BufferId id) {
    const Buffer& buffer = frame_.program_.buffers[id];
    const Layout& layout = item.layout;
    bool strides_agree = true;
    for (size_t axis = 0; axis < layout.sizes.size(); ++axis) {
      if (!agrees(buffer.sizes[axis], layout.sizes[axis])) {
        reject(item, "has sizes [", join(layout.sizes), "], but the graph expects ",
               show(buffer.sizes));
      }
      strides_agree &=
          layout.sizes[axis] == 1 || agrees(buffer.strides[axis], layout.strides[axis]);
    }
    if (strides_agree || is_empty(layout)) return;
    if (!conforms_) {
      reject(item, "has strides [", join(layout.strides), "], but the graph expects ",
             show(buffer.strides));
    }
    conform(id, layout);
  }

  /// Copies a tensor into one that has its buffer's strides.
  void conform(BufferId id, const Layout& given) {
    const Buffer& buffer = frame_.program_.buffers[id];
    Host& host = frame_.host_;
    Tensor copy = frame_.allocate_tensor(buffer);
    // Along an axis that the buffer broadcasts, all elements are one, which is written once.
    const Layout wanted = host.describe(copy).layout;
    std::vector<int64_t> sizes(given.sizes.begin(), given.sizes.end());
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (wanted.strides[axis] == 0) sizes[axis] = 1;
    }
    host.copy(host.view(copy, 0, {buffer.dtype, sizes, wanted.strides}),
              host.view(frame_.memory_[id].tensor, 0, {buffer.dtype, sizes, given.strides}));
    frame_.memory_[id] = frame_.memory_of(std::move(copy));
  }

  Frame& frame_;
  const Step* step_;
  bool conforms_;
  std::vector<Pending> pending_;
  bool learned_ = false;
};

void Frame::bind_inputs(std::span<Value> inputs, std::span<const Value> constants, bool conforms) {
  if (inputs.size() != program_.inputs.size()) {
    fail(ErrorKind::Value, "the graph takes ", program_.inputs.size(), " inputs, but got ",
         inputs.size());
  }
  Binder binder(*this, nullptr, inputs.size() + constants.size(), conforms);
  for (int i = 0; i < inputs.size(); ++i) {
    binder.add("input", i, program_.inputs[i], std::move(inputs[i]));
  }
  for (int i = 0; i < constants.size(); ++i) {
    binder.add("constant", i, program_.constants[i], borrow(constants[i]));
  }
  binder.finish();
}

void Frame::bind_results(const Step& step, std::span<const Binding> bindings,
                         std::span<Value> results) {
  TF_CHECK(results.size() == bindings.size(), step.name, " gave ", results.size(), " results");
  Binder binder(*this, &step, results.size(), /*conforms=*/true);
  for (int i = 0; i < results.size(); ++i) {
    binder.add("result", i, bindings[i], std::move(results[i]));
  }
  binder.finish();
}

void Frame::bind_symbol(const Step& step, Slot slot, int64_t value) {
  // As an integer, a double's bits pass through unchanged.
  const Binding binding = ScalarRef{slot};
  Value result = value;
  bind_results(step, {&binding, 1}, {&result, 1});
}

}  // namespace tilefuse::runtime
