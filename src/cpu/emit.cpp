#include "cpu/emit.h"

#include <array>
#include <map>

#include "cpu/diagnostics.h"
#include "cpu/dot.h"
#include "cpu/elementwise.h"
#include "cpu/nest.h"
#include "cpu/polling.h"
#include "cpu/product.h"
#include "cpu/roots.h"
#include "cpu/transpose.h"
#include "runtime/cpu_abi.h"
#include "support/error.h"
#include "tile/attributes.h"

namespace tilefuse::cpu {

using tile::Block;
using tile::Op;
using tile::OpKind;
using tile::Value;
namespace abi = runtime::cpu_abi;

namespace {

class KernelEmitter {
 public:
  KernelEmitter(Context& context, const Plan& plan)
      : context_(context), code_(context.code), plan_(plan), prefetcher_(context, plan) {
    context.emit_block = [this](const Block& block, const Vals& args) {
      for (size_t i = 0; i < args.size(); ++i) context_[block.args[i]] = args[i];
      emit_steps(block);
      return operands_of(block.ops.back());
    };
  }

  void emit() {
    const tile::Function& kernel = context_.module.kernel();
    const Val args = context_.frame_field(offsetof(abi::Frame, args), kPointer);
    for (size_t i = 0; i < kernel.params().size(); ++i) {
      const Value param = kernel.params()[i];
      context_[param] = load_scratch(register_type(kernel.type(param)), code_.offset(args, 8 * i));
    }
    for (size_t axis = 0; axis < grid_.size(); ++axis) {
      grid_[axis] = context_.frame_field(offsetof(abi::Frame, grid) + 8 * axis, kI64);
    }
    emit_programs(kernel.body.blocks.front());
    bool streams = false;
    walk(kernel.body, [&](const Op& op) { streams |= op.attrs.has(tile::kStreams); });
    if (streams) code_.finish_streaming();
    code_.return_value(code_.index(abi::kDone));

    const abi::Info info{
        abi::kVersion,         std::ssize(kernel.params()),   context_.storage.arena_bytes,
        context_.storage.work, context_.options.check_bounds, may_wait_};
    code_.data({reinterpret_cast<const char*>(&info), sizeof(info)}, abi::kInfoSymbol);
  }

 private:
  /// The ids are counted up like an odometer, which spares each program its divisions.
  void emit_programs(const Block& body) {
    const Val begin = code_.param(1);
    const auto quotient = [&](Val a, Val b) { return code_.binary(Binary::UDiv, a, b); };
    const Val rest = quotient(begin, grid_[0]);
    const Val z = quotient(rest, grid_[1]);
    const std::array ids{Variable(begin - rest * grid_[0]), Variable(rest - z * grid_[1]),
                         Variable(z)};
    code_.loop(begin, code_.param(2), 1, [&](Val program) {
      context_.program = program;
      for (size_t axis = 0; axis < ids.size(); ++axis) ids_[axis] = ids[axis].get();
      emit_steps(body);
      Val carry = code_.boolean(true);
      for (size_t axis = 0; axis < ids.size(); ++axis) {
        const Val next = ids_[axis] + convert(carry, kI64, Sign::Unsigned);
        carry = equal(next, grid_[axis]);
        ids[axis].set(select(carry, code_.index(0), next));
      }
    });
  }

  /// Everything in the block but its terminator.
  void emit_steps(const Block& block) {
    for (const Step& step : plan_.blocks.at(&block).steps) {
      if (step.op == nullptr) {
        const Nest& nest = plan_.nests[step.nest];
        prefetcher_.observe(nest);
        emit_nest(context_, nest, prefetcher_.forecasts(nest));
        note_for_polling(nest);
      } else if (!info(step.op->kind).terminator) {
        emit_op(*step.op);
      }
    }
  }

  Vals operands_of(const Op& op) {
    Vals values;
    for (const Value operand : op.operands) values.push_back(context_[operand]);
    return values;
  }

  void emit_op(const Op& op) {
    const Vals x = operands_of(op);
    switch (op.kind) {
      case OpKind::For: return emit_for(op);
      case OpKind::While: return emit_while(op);
      case OpKind::If: return emit_if(op);
      case OpKind::Dot: return emit_dot(context_, op, prefetcher_.forecasts(op));
      case OpKind::Product: return emit_matrix_product(context_, op);
      case OpKind::Trans: return emit_transposition(context_, op);
      case OpKind::Print: return emit_print(context_, op);
      case OpKind::Assert: return emit_assert(context_, op, x[0]);
      case OpKind::Barrier: return;
      case OpKind::Extent: context_.extents[op.attrs.integer("id")] = max(x[0], 0); return;
      case OpKind::Store: {
        const Val mask = x.size() > 2 ? x[2] : code_.boolean(true);
        check_bounds(context_, op, {x[0]}, mask);
        return store_lanes({x[0]}, x[1], mask);
      }
      case OpKind::Split:
        for (size_t i = 0; i < op.results.size(); ++i) {
          const Ty type = register_type(context_.type(op.results[i]));
          context_[op.results[i]] =
              load_scratch(type, code_.offset(x[0], i * type.element_bytes()));
        }
        return;
      default: break;
    }
    context_[op.results[0]] = scalar_result(op, x);
    if (info(op.kind).reads) note_for_polling(op.results[0]);
  }

  Val scalar_result(const Op& op, const Vals& x) {
    const Ty type = register_type(context_.type(op.results[0]));
    switch (op.kind) {
      case OpKind::ProgramId: return convert(ids_.at(op.attrs.integer("axis")), type);
      case OpKind::NumPrograms: return convert(grid_.at(op.attrs.integer("axis")), type);
      case OpKind::Unsplat:
      case OpKind::Reshape:
        return context_.type(op.operands[0]).is_tile() ? load_scratch(type, x[0]) : x[0];
      case OpKind::Strided: return x[0];
      case OpKind::AtomicRmw:
      case OpKind::AtomicCas: return emit_atomic(context_, op, x);
      case OpKind::Load: {
        const Val mask = x.size() > 1 ? x[1] : code_.boolean(true);
        check_bounds(context_, op, {x[0]}, mask);
        return load_lanes(type, {x[0]}, mask, x.size() > 2 ? x[2] : code_.zero(type),
                          op.attrs.has("isVolatile"));
      }
      default: return compute(context_, op, x);
    }
  }

  // Control flow. Scalars pass through variables, and tiles through buffers.

  /// Makes room for every value that the op's regions hand on.
  std::vector<Transfer> open(const Op& op) {
    std::vector<Transfer> transfers = transfers_of(op);
    std::set<int> opened;
    for (const Transfer& transfer : transfers) {
      const Value to = transfer.destination;
      if (!opened.insert(to.id).second) continue;
      if (context_.type(to).is_tile()) {
        context_[to] = context_.allocate(to);
      } else {
        variables_[to.id] = Variable(code_, register_type(context_.type(to)));
      }
    }
    return transfers;
  }

  void hand_on(const Op& at, const std::vector<Transfer>& transfers) {
    for (const auto& [op, from, to] : transfers) {
      if (op != &at) continue;
      const tile::Type& type = context_.type(to);
      if (!type.is_tile()) {
        variables_[to.id].set(context_[from]);
        continue;
      }
      const Buffer& source = context_.storage.of_value.at(from.id);
      const Buffer& target = context_.storage.of_value.at(to.id);
      if (source.offset == target.offset && source.slot == target.slot) continue;
      code_.copy(context_[to], context_[from], context_.elements(type.shape) * element_bytes(type));
    }
  }

  Val current(Value value) {
    return context_.type(value).is_tile() ? context_[value] : variables_.at(value.id).get();
  }

  void emit_region(const Block& block, const std::vector<Transfer>& transfers,
                   size_t first_arg = 0) {
    for (size_t i = first_arg; i < block.args.size(); ++i)
      context_[block.args[i]] = current(block.args[i]);
    emit_steps(block);
    hand_on(block.ops.back(), transfers);
    for (const Value value : plan_.blocks.at(&block).borrowed) context_[value] = {};
  }

  void close_loop(const Op& op) {
    for (size_t i = 0; i < op.results.size(); ++i)
      context_[op.results[i]] = current(loop_state(op, i));
  }

  void emit_if(const Op& op) {
    const std::vector<Transfer> transfers = open(op);
    const auto side = [&](int i) {
      return [&, i] { emit_region(op.regions[i].blocks[0], transfers); };
    };
    code_.when(context_[op.operands[0]], side(0), side(1));
    for (const Value result : op.results) context_[result] = current(result);
  }

  void emit_for(const Op& op) {
    const Block& body = op.regions[0].blocks[0];
    const Vals x = operands_of(op);
    const std::vector<Transfer> transfers = open(op);
    hand_on(op, transfers);

    // Counting in 64 bits lets a narrower counter end near its limit.
    const Sign sign = op.attrs.has("unsignedCmp") ? Sign::Unsigned : Sign::Signed;
    const auto below = sign == Sign::Signed ? tile::IntPredicate::Slt : tile::IntPredicate::Ult;
    const Val upper = convert(x[1], kI64, sign);
    const Val step = convert(x[2], kI64, sign);
    const Variable counter(convert(x[0], kI64, sign));
    const Val advances = code_.compare(below, code_.index(0), step);
    code_.when(code_.compare(below, counter.get(), upper) & advances, [&] {
      Label head = code_.new_label();
      Label done = code_.new_label();
      code_.jump(head);
      code_.move_to(head);
      const Val now = counter.get();
      context_[body.args[0]] = convert(now, x[0].type());
      emit_region(body, transfers, 1);
      counter.set(now + step);
      code_.branch(below_unsigned(step, upper - now), head, done);
      code_.move_to(done);
    });
    close_loop(op);
  }

  void emit_while(const Op& op) {
    const Block& test = op.regions[0].blocks[0];
    const std::vector<Transfer> transfers = open(op);
    hand_on(op, transfers);
    std::set<int> watched = PollingLoop::watched_values(context_.analysis, op);
    const bool polls = !watched.empty();
    if (polls) polling_.emplace_back(context_, op, std::move(watched));
    may_wait_ |= polls;

    Label head = code_.new_label();
    Label body = code_.new_label();
    Label done = code_.new_label();
    code_.jump(head);
    code_.move_to(head);
    for (const Value arg : test.args) {
      context_[arg] = current(arg);
      note_for_polling(arg);
    }
    emit_region(test, transfers, test.args.size());
    code_.branch(context_[test.ops.back().operands[0]], body, done);
    code_.move_to(body);
    emit_region(op.regions[1].blocks[0], transfers);
    if (polls) {
      polling_.back().end_trip();
      polling_.pop_back();
    }
    code_.jump(head);
    code_.move_to(done);
    close_loop(op);
  }

  void note_for_polling(Value value) const {
    for (const PollingLoop& loop : polling_) loop.note(value);
  }

  void note_for_polling(const Nest& nest) const {
    for (const Root& root : nest.roots) {
      const Op& op = root.op != nullptr ? *root.op : *context_.analysis.definition(root.kept);
      if (info(op.kind).reads && has_effects(op)) note_for_polling(op.results[0]);
    }
  }

  Context& context_;
  Code& code_;
  const Plan& plan_;
  Prefetcher prefetcher_;
  std::array<Val, 3> grid_;
  std::array<Val, 3> ids_;
  std::map<int, Variable> variables_;
  std::vector<PollingLoop> polling_;  ///< Of the enclosing loops.
  bool may_wait_ = false;
};

}  // namespace

void emit_kernel(Context& context, const Plan& plan) { KernelEmitter(context, plan).emit(); }

}  // namespace tilefuse::cpu
