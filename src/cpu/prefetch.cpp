#include "cpu/prefetch.h"

#include <algorithm>
#include <set>

#include "cpu/cost.h"
#include "cpu/evaluator.h"
#include "tile/attributes.h"

namespace tilefuse::cpu {

using tile::Op;
using tile::OpKind;
using tile::Value;

namespace {

/// More would only compete for the same few buffers of cache misses.
constexpr size_t kStreamsPerHost = 4;
/// A longer row of a matrix is a stream that the processor finds by itself.
constexpr int64_t kLongestMatrixRow = 1024;

constexpr int64_t kRowsAhead = 4;
/// More would push the rows that are in use out of the first-level cache.
constexpr int64_t kMostBytesAhead = 8192;

/// Whether the pointers change from one program or trip to the next, and not by loaded data.
bool moves_predictably(const Analysis& analysis, Value pointers) {
  const auto& params = analysis.function().params();
  bool moves = false;
  std::set<int> seen;
  for (std::vector pending{pointers}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (!seen.insert(value.id).second) continue;
    const Op* op = analysis.definition(value);
    if (op == nullptr) {
      moves |= std::ranges::count(params, value) == 0;
      continue;
    }
    if (info(op->kind).reads || op->kind == OpKind::Reduce) return false;
    moves |= op->kind == OpKind::ProgramId;
    pending.insert(pending.end(), op->operands.begin(), op->operands.end());
  }
  return moves;
}

/// Whether the nest can prefetch for its own later rows, which the processor cannot foresee if
/// there are gaps between them.
bool suits_own_nest(const Analysis& analysis, const Nest& nest, Value pointers) {
  const tile::Shape& shape = analysis.type(pointers).shape;
  const auto loops = static_cast<int>(nest.shape.size());
  if (loops < 2 || loop_shape(shape) != nest.shape || !analysis.is_affine(pointers)) return false;
  const auto slope = [&](int c) { return analysis.slope(pointers, natural_index(shape), c); };
  return slope(loops - 1) == 1 && slope(loops - 2) != nest.shape.back() && slope(loops - 2) != 0 &&
         analysis.largest_size({nest.shape[loops - 2]}).value_or(INT64_MAX) > 4 * kRowsAhead;
}

int64_t rows_ahead(const Analysis& analysis, Value pointers) {
  const tile::Type& type = analysis.type(pointers);
  const int64_t length = analysis.largest_size({loop_shape(type.shape).back()}).value_or(1);
  const int64_t bytes = std::max<int64_t>(length, 1) * element_bytes(type.pointee());
  return std::clamp<int64_t>(kMostBytesAhead / bytes, 1, kRowsAhead);
}

/// What a nest does that no earlier nest of its block has done.
struct NewWork {
  int cost = 0;
  std::vector<Value> pointers;
};

NewWork new_work(const Analysis& analysis, const tile::Block& block, const Nest& nest,
                 std::set<int>& done) {
  NewWork work;
  const auto note_access = [&](const Op& op) {
    if (moves_predictably(analysis, op.operands[0])) work.pointers.push_back(op.operands[0]);
  };
  for (const Root& root : nest.roots) {
    visit_tiles(analysis, root.inputs(), [&](Value value, const Index&) {
      const Op* op = analysis.definition(value);
      if (!is_in(block, op) || !analysis.is_lazy(*op) || !done.insert(value.id).second)
        return false;
      work.cost += cost_of(analysis, *op);
      if (op->kind == OpKind::Load) note_access(*op);
      return true;
    });
    if (root.op != nullptr && root.op->kind == OpKind::Store && !root.op->attrs.has(tile::kStreams))
      note_access(*root.op);
  }
  return work;
}

}  // namespace

Prefetcher::Prefetcher(Context& context, const Plan& plan) : context_(context) {
  const tile::Region& body = context.module.kernel().body;
  choose_streams(body.blocks.front(), plan);
  walk(body, [&](const Op& op) {
    if (op.kind == OpKind::For) choose_streams(op.regions[0].blocks.front(), plan);
  });
  const Val zero = context.code.index(0);
  for (Stream& stream : streams_) {
    stream.latest = Variable(zero);
    stream.expected = Variable(zero);
    const size_t loops = loop_shape(context.type(stream.pointers).shape).size();
    while (stream.strides.size() + 1 < loops) stream.strides.emplace_back(zero);
  }
}

void Prefetcher::choose_streams(const tile::Block& block, const Plan& plan) {
  const Analysis& analysis = context_.analysis;
  const std::vector<Step>& steps = plan.blocks.at(&block).steps;
  std::vector<NewWork> work(steps.size());
  std::set<int> done;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].op == nullptr)
      work[i] = new_work(analysis, block, plan.nests[steps[i].nest], done);
  }

  // The nearest Dot before the access, or else the busiest nest that waits for no memory itself.
  const auto choose_host = [&](size_t owner, Value pointers) -> const void* {
    const tile::Type& type = analysis.type(pointers);
    const tile::Shape shape = loop_shape(type.shape);
    if (shape.empty()) return nullptr;
    const auto slope = analysis.slope(pointers, natural_index(type.shape), std::ssize(shape) - 1);
    const bool suits_dot = shape.size() == 2 && static_size(shape) && slope.value_or(1) == 1 &&
                           shape[1] * element_bytes(type.pointee()) <= kLongestMatrixRow;
    const bool suits_nest = slope == 1 && analysis.is_affine(pointers);
    const Nest* best = nullptr;
    std::pair best_rank(false, -1);
    for (size_t back = 1; back < steps.size(); ++back) {
      const size_t i = (owner + steps.size() - back) % steps.size();
      if (steps[i].op != nullptr) {
        if (steps[i].op->kind == OpKind::Dot && suits_dot) return steps[i].op;
        continue;
      }
      const Nest& nest = plan.nests[steps[i].nest];
      const std::pair rank(work[i].pointers.empty(), work[i].cost);
      if (!suits_nest || nest.shape != shape || nest.roots.empty() || rank <= best_rank) continue;
      best = &nest;
      best_rank = rank;
    }
    return best;
  };

  std::map<const void*, size_t> hosted;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const Value pointers : work[i].pointers) {
      const void* host = choose_host(i, pointers);
      const Nest* owner = &plan.nests[steps[i].nest];
      if (host == nullptr && suits_own_nest(analysis, *owner, pointers)) host = owner;
      if (host == nullptr || ++hosted[host] > kStreamsPerHost) continue;
      streams_.push_back({pointers, owner, host});
    }
  }
}

void Prefetcher::observe(const Nest& nest) {
  for (const Stream& stream : streams_) {
    if (stream.owner != &nest) continue;
    const AddressGrid grid = measure_addresses(context_, stream.pointers);
    const Val ahead = stream.host != &nest ? grid.start - stream.latest.get()
                                           : grid.strides[grid.strides.size() - 2] *
                                                 rows_ahead(context_.analysis, stream.pointers);
    stream.expected.set(grid.start + ahead);
    stream.latest.set(grid.start);
    for (size_t i = 0; i < stream.strides.size(); ++i) stream.strides[i].set(grid.strides[i]);
  }
}

std::vector<Forecast> Prefetcher::forecasts_for(const void* host) const {
  std::vector<Forecast> forecasts;
  for (const Stream& stream : streams_) {
    if (stream.host != host) continue;
    const tile::Type& type = context_.type(stream.pointers);
    Forecast forecast{bitcast(stream.expected.get(), kPointer),
                      {},
                      loop_shape(type.shape),
                      element_bytes(type.pointee())};
    for (const Variable& stride : stream.strides) forecast.strides.push_back(stride.get());
    forecasts.push_back(std::move(forecast));
  }
  return forecasts;
}

}  // namespace tilefuse::cpu
