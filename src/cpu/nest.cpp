#include "cpu/nest.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "cpu/cost.h"
#include "cpu/overlap.h"
#include "cpu/roots.h"
#include "cpu/row_split.h"

namespace tilefuse::cpu {

using tile::Op;
using tile::OpKind;
using tile::Value;

namespace {

struct Widths {
  int lanes;
  int body_lanes;
};

bool is_a(const Root& root, OpKind kind) { return root.op != nullptr && root.op->kind == kind; }

bool takes_one_element_at_a_time(const Analysis& analysis, const Root& root, int inner) {
  if (is_a(root, OpKind::Reduce) || is_a(root, OpKind::Scan)) {
    return !combines_lanes(*root.op) ||
           (is_reverse_scan(*root.op) && coordinate_of(analysis, *root.op) == inner);
  }
  return root.op != nullptr && !is_a(root, OpKind::Store) && !is_a(root, OpKind::Assert) &&
         !is_a(root, OpKind::Prefetch);
}

/// A vector holds as many lanes as a register holds floats. The body takes several at once to
/// hide the latency of a reduction or a polynomial, unless it is long enough to do so by itself.
Widths choose_widths(Context& context, const Nest& nest) {
  const Analysis& analysis = context.analysis;
  const int inner = static_cast<int>(nest.shape.size()) - 1;
  const auto serial = [&](const Root& root) {
    return takes_one_element_at_a_time(analysis, root, inner);
  };
  if (nest.shape.empty() || std::ranges::any_of(nest.roots, serial)) return {1, 1};

  int cost = 0;
  int accumulator_words = 0;
  bool irregular = context.options.check_bounds;
  std::vector<Value> inputs;
  for (const Root& root : nest.roots) {
    for (const Value input : root.inputs()) inputs.push_back(input);
    irregular |= is_a(root, OpKind::Scan);
    if (is_a(root, OpKind::Store)) {
      const Value pointer = root.op->operands[0];
      irregular |= analysis.slope(pointer, natural_index(context.type(pointer).shape), inner) != 1;
    }
    if (is_a(root, OpKind::Reduce) && coordinate_of(analysis, *root.op) == inner) {
      for (const Value operand : root.op->operands) {
        accumulator_words += (element_bytes(context.type(operand)) + 3) / 4;
      }
    }
  }
  visit_tiles(analysis, inputs, [&](Value value, const Index& index) {
    if (std::ranges::count(index, inner) == 0) return false;
    const auto last =
        std::ranges::find_if(index.rbegin(), index.rend(), [](int c) { return c != kZero; });
    if (context[value]) {
      irregular |= *last != inner;
      ++cost;
      return false;
    }
    const Op& op = *analysis.definition(value);
    if (op.kind == OpKind::Reshape && !analysis.is_view(op)) irregular |= *last != inner;
    if (op.kind == OpKind::Load) {
      const auto slope = analysis.slope(op.operands[0], index, inner);
      irregular |= slope != 0 && slope != 1;
    }
    cost += cost_of(analysis, op);
    return true;
  });

  int vectors = irregular ? 1 : cost <= 48 ? 4 : cost <= 128 ? 2 : 1;
  if (accumulator_words == 0 && cost <= 12) vectors = std::min(vectors, 2);
  while (vectors > 1 && 2 * vectors * accumulator_words > context.code.target().vector_registers())
    vectors /= 2;
  int lanes = context.code.target().vector_bytes() / 4;
  if (const tile::Dim length = nest.shape.back(); !tile::is_dynamic(length)) {
    lanes = static_cast<int>(std::min<uint64_t>(lanes, std::bit_ceil<uint64_t>(length)));
    while (vectors > 1 && int64_t{lanes} * vectors > length) vectors /= 2;
  }
  return {lanes, lanes * vectors};
}

class NestEmitter {
 public:
  NestEmitter(Context& context, const Nest& nest, Widths widths,
              std::vector<Forecast> prefetches = {})
      : context_(context),
        code_(context.code),
        nest_(nest),
        prefetches_(std::move(prefetches)),
        evaluator_(context, static_cast<int>(nest.shape.size())),
        state_{context, evaluator_, nest, widths.lanes, widths.body_lanes} {
    for (const Root& root : nest.roots) emitters_.push_back(make_root_emitter(state_, root));
    if (widths.lanes > 1) split_.emplace(context, nest);
  }

  /// Returns whether the stores were made, or null if they always are.
  Val emit() {
    for (const auto& emitter : emitters_) emitter->begin();
    if (!nest_.checks.empty()) state_.stores_directly = test_overlaps(context_, nest_);
    Val has_elements = code_.boolean(true);
    for (const tile::Dim dim : nest_.shape)
      has_elements = has_elements & (context_.length(dim) > 0);
    code_.when(has_elements, [&] { nest_.shape.empty() ? emit_trip({1, false}) : emit_loop(0); });
    for (const auto& emitter : emitters_) emitter->end();
    return state_.stores_directly;
  }

 private:
  bool runs_backward(int coordinate) const {
    return std::ranges::any_of(nest_.roots, [&](const Root& root) {
      return root.op != nullptr && is_reverse_scan(*root.op) &&
             coordinate_of(context_.analysis, *root.op) == coordinate;
    });
  }

  void emit_scalar_loop(int coordinate, const std::function<void()>& body) {
    const Val length = context_.length(nest_.shape[coordinate]);
    evaluator_.descend([&] {
      code_.loop(code_.index(0), length, 1, [&](Val trip) {
        evaluator_.set_position(coordinate, runs_backward(coordinate) ? length - 1 - trip : trip);
        body();
      });
    });
  }

  void emit_loop(int coordinate) {
    if (coordinate < state_.inner()) {
      return emit_scalar_loop(coordinate, [&] { emit_loop(coordinate + 1); });
    }
    for (const auto& emitter : emitters_) emitter->begin_row();
    if (state_.lanes == 1) {
      emit_scalar_loop(coordinate, [&] { emit_trip({1, false}); });
    } else {
      emit_vector_row();
    }
    for (const auto& emitter : emitters_) emitter->end_row();
  }

  /// The roots that must still see the repeated values of a row's dead part, or nothing if one of
  /// them cannot take these in one go.
  std::optional<std::vector<size_t>> roots_in_dead_part() const {
    if (!split_->has_dead_part()) return std::nullopt;
    std::vector<size_t> roots;
    for (size_t i = 0; i < nest_.roots.size(); ++i) {
      const Root& root = nest_.roots[i];
      if (is_a(root, OpKind::Store)) continue;
      const bool reduces_row = is_a(root, OpKind::Reduce) &&
                               coordinate_of(context_.analysis, *root.op) == state_.inner();
      if ((root.op != nullptr && !reduces_row) || !divides_row(state_.lanes)) return std::nullopt;
      roots.push_back(i);
    }
    return roots;
  }

  bool divides_row(int lanes) const {
    return !tile::is_dynamic(nest_.shape.back()) && nest_.shape.back() % lanes == 0;
  }

  void emit_vector_row() {
    const int lanes = state_.lanes;
    const Val length = context_.length(nest_.shape.back());
    RowSplit::Bounds bounds = split_->measure(evaluator_);
    const auto dead_roots = roots_in_dead_part();
    Val stop = length;
    if (dead_roots) {
      // Running on to one dead element finds the repeated values with no code of their own.
      stop = dead_roots->empty() ? bounds.dead_begin
                                 : min((bounds.dead_begin + lanes) & -lanes, length);
      bounds.body_end = min(bounds.body_end, bounds.dead_begin);
      for (const size_t root : *dead_roots) {
        for (const Value input : nest_.roots[root].inputs()) {
          last_inputs_[root].emplace_back(
              code_.zero(register_type(context_.type(input)).with_lanes(lanes)));
        }
      }
    }
    if (state_.stores_directly)
      bounds.body_end = select(state_.stores_directly, bounds.body_end, 0);

    evaluator_.descend([&] { emit_body_and_edges(bounds, stop); });

    if (last_inputs_.empty()) return;
    code_.when(stop < length, [&] {
      for (const auto& [root, variables] : last_inputs_) {
        Vals repeated;
        for (const Variable& last : variables)
          repeated.push_back(code_.extract(last.get(), lanes - 1));
        emitters_[root]->emit_repeated(repeated, stop);
      }
    });
  }

  Vals forecast_rows() const {
    Vals rows;
    for (const Forecast& forecast : prefetches_) {
      Val row = forecast.start;
      for (int c = 0; c < state_.inner(); ++c)
        row = code_.offset(row, evaluator_.position(c) * forecast.strides[c]);
      rows.push_back(row);
    }
    return rows;
  }

  void emit_body_and_edges(const RowSplit::Bounds& bounds, Val stop) {
    const int lanes = state_.lanes;
    const int body_lanes = state_.body_lanes;
    const Val length = context_.length(nest_.shape.back());
    const Variable position(code_.index(0));
    const Vals prefetched_rows = forecast_rows();
    const auto emit_body = [&] {
      const Val begin = position.get();
      const Val start = split_->has_lower_bounds() ? begin : code_.index(0);
      const Val end = start + (max(bounds.body_end - start, 0) & -body_lanes);
      evaluator_.assume(split_->comparisons());
      code_.loop(start, end, body_lanes, [&](Val at) {
        evaluator_.set_position(state_.inner(), at, body_lanes);
        for (size_t i = 0; i < prefetches_.size(); ++i) {
          const int bytes = prefetches_[i].element_bytes;
          for (int line = 0; line < body_lanes * bytes; line += Prefetcher::kLineBytes) {
            // The first-level cache has room only for the tiles that are in use.
            code_.prefetch(code_.offset(prefetched_rows[i], at * bytes + line),
                           Code::Cache::Second);
          }
        }
        emit_trip({body_lanes, true});
      });
      evaluator_.assume({});
      position.set(end);
    };

    Label again = code_.new_label();
    if (split_->has_lower_bounds()) {
      code_.jump(again);
      code_.move_to(again);
      code_.when(position.get() >= bounds.body_begin, emit_body);
    } else {
      emit_body();
      code_.jump(again);
      code_.move_to(again);
      if (bounds.body_end.known() == nest_.shape.back() && divides_row(body_lanes)) return;
    }

    Label edge = code_.new_label();
    Label done = code_.new_label();
    const Val at = position.get();
    code_.branch(at < stop, edge, done);
    code_.move_to(edge);
    Val active;
    if (!divides_row(lanes)) {
      active = code_.iota(kI32.with_lanes(lanes)) < convert(min(length - at, lanes), kI32);
    }
    evaluator_.set_position(state_.inner(), at, lanes, active);
    emit_trip({lanes, false});
    position.set(at + lanes);
    code_.jump(again);
    code_.move_to(done);
  }

  /// All reads come before all writes, as in the tile program.
  void emit_trip(const Trip& trip) {
    std::vector<std::vector<Lanes>> inputs(nest_.roots.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Root& root = nest_.roots[i];
      const std::vector<Value> values = root.inputs();
      for (size_t k = 0; k < values.size(); ++k) {
        const Index index = natural_index(context_.type(values[k]).shape);
        const bool is_mask = is_a(root, OpKind::Store) && k == 2;
        inputs[i].push_back(is_mask ? Lanes{evaluator_.mask(values[k], index)}
                                    : evaluator_.lanes(values[k], index));
        if (!trip.in_body && last_inputs_.contains(i)) last_inputs_[i][k].set(inputs[i][k].value);
      }
    }
    for (size_t i = 0; i < inputs.size(); ++i) emitters_[i]->emit(inputs[i], trip);
  }

  Context& context_;
  Code& code_;
  const Nest& nest_;
  std::vector<Forecast> prefetches_;
  Evaluator evaluator_;
  NestState state_;
  std::vector<std::unique_ptr<RootEmitter>> emitters_;
  std::optional<RowSplit> split_;
  std::map<size_t, std::vector<Variable>> last_inputs_;  ///< By root, from the latest edge vector.
};

/// Makes a store whose values have waited in a buffer.
void emit_deferred_store(Context& context, const Nest& nest, const Op& store) {
  const Value value = store.operands[1];
  const Val waiting =
      context.allocate(context.storage.of_deferred_store.at(&store), context.type(value));
  const Val before = std::exchange(context[value], waiting);
  const Nest copy{nest.shape, {{&store}}};
  NestEmitter(context, copy, {1, 1}).emit();
  context[value] = before;
}

}  // namespace

void emit_nest(Context& context, const Nest& nest, const std::vector<Forecast>& prefetches) {
  if (nest.roots.empty()) return;
  const Val stored = NestEmitter(context, nest, choose_widths(context, nest), prefetches).emit();
  if (!stored) return;
  const auto store_late = [&] {
    for (const Root& root : nest.roots) {
      if (is_a(root, OpKind::Store)) emit_deferred_store(context, nest, *root.op);
    }
  };
  context.code.when(~stored, store_late, {}, Odds::Unlikely);
}

}  // namespace tilefuse::cpu
