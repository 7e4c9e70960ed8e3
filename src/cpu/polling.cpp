#include "cpu/polling.h"

#include <algorithm>
#include <map>

#include "cpu/memory.h"
#include "runtime/cpu_abi.h"

namespace tilefuse::cpu {

using tile::Op;
using tile::OpKind;
using tile::Value;

namespace {

constexpr int64_t kTripsPerCall = 1024;

/// For each value that a loop defines, the values that decide it.
std::map<int, std::vector<Value>> dependences(const Op& loop) {
  std::map<int, std::vector<Value>> sources;
  const auto note = [&](const Op& op) {
    for (const Transfer& transfer : transfers_of(op))
      sources[transfer.destination.id].push_back(transfer.source);
    for (size_t i = 0; i < op.results.size(); ++i) {
      std::vector<Value>& own = sources[op.results[i].id];
      own.insert(own.end(), op.operands.begin(), op.operands.end());
      if (op.kind == OpKind::For || op.kind == OpKind::While) own.push_back(loop_state(op, i));
    }
  };
  note(loop);
  for (const tile::Region& region : loop.regions) walk(region, note);
  return sources;
}

/// `start` and what decides it, among the values that the loop defines.
std::set<int> slice_from(Value start, const std::map<int, std::vector<Value>>& sources) {
  std::set<int> slice;
  for (std::vector pending{start}; !pending.empty();) {
    const auto found = sources.find(pending.back().id);
    pending.pop_back();
    if (found == sources.end() || !slice.insert(found->first).second) continue;
    pending.insert(pending.end(), found->second.begin(), found->second.end());
  }
  return slice;
}

}  // namespace

std::set<int> PollingLoop::watched_values(const Analysis& analysis, const Op& loop) {
  const auto sources = dependences(loop);
  const std::set<int> slice = slice_from(loop.regions[0].blocks[0].ops.back().operands[0], sources);
  const auto is_carried = [&](int id) { return analysis.definition({id}) == nullptr; };
  const bool polls = std::ranges::any_of(slice, [&](int id) {
    const Op* op = analysis.definition({id});
    if (op == nullptr || !info(op->kind).reads) return false;
    // A plain load polls if it stays in one place that the loop itself cannot change.
    return has_effects(*op) ||
           (!has_effects(loop) && !analysis.type({id}).is_tile() &&
            std::ranges::none_of(slice_from(op->operands[0], sources), is_carried));
  });
  return polls ? slice : std::set<int>();
}

PollingLoop::PollingLoop(Context& context, const Op& loop, std::set<int> watched)
    : context_(context),
      loop_(loop),
      watched_(std::move(watched)),
      idle_trips_(context.code.index(0)),
      hash_(context.code.index(0)),
      previous_hash_(context.code.index(0)) {}

void PollingLoop::note(Value value) const {
  if (!watched_.contains(value.id)) return;
  Code& code = context_.code;
  const tile::Type& type = context_.type(value);
  const auto mix = [&](Val element) {
    hash_.set(hash_.get() * 1000003 + convert(bitcast(element, element.type().as_int()), kI64));
  };
  if (!type.is_tile()) return mix(context_[value]);
  code.loop(code.index(0), context_.elements(type.shape), 1, [&](Val i) {
    mix(load_scratch(register_type(type), code.offset(context_[value], i * element_bytes(type))));
  });
}

void PollingLoop::end_trip() const {
  Code& code = context_.code;
  const Val idle = select(equal(hash_.get(), previous_hash_.get()), idle_trips_.get() + 1, 0);
  idle_trips_.set(idle);
  previous_hash_.set(hash_.get());
  hash_.set(code.index(0));
  const auto ask_runtime = [&] {
    const Val wait = context_.frame_field(offsetof(runtime::cpu_abi::Frame, wait), kPointer);
    const Val gives_up = code.call(wait, kI64, {context_.frame(), idle / kTripsPerCall});
    const std::string message =
        cat("a loop waits for a program that is not running; a CPU runs only as many at once as it "
            "has threads",
            describe_place(context_.module, loop_.location));
    context_.fail_if(differ(gives_up, 0), {ErrorKind::Runtime, message},
                     [&] { context_.blame_program(); });
  };
  code.when(equal(idle % kTripsPerCall, kTripsPerCall - 1), ask_runtime, {}, Odds::Unlikely);
}

}  // namespace tilefuse::cpu
