#pragma once

#include <memory>
#include <vector>

#include "cpu/evaluator.h"

namespace tilefuse::cpu {

/// What the roots of one nest share.
struct NestState {
  Context& context;
  Evaluator& evaluator;
  const Nest& nest;
  int lanes;       ///< Of the loop over a row's edges.
  int body_lanes;  ///< A multiple of `lanes`.
  /// Null, unless the nest has overlap checks: whether they passed.
  Val stores_directly = {};

  int inner() const { return static_cast<int>(nest.shape.size()) - 1; }
};

/// One trip of the inner loop.
struct Trip {
  int lanes;
  bool in_body;
};

/// Emits one root's part of a nest.
class RootEmitter {
 public:
  virtual ~RootEmitter() = default;

  /// Ahead of the loops, and even if the nest is empty.
  virtual void begin() {}
  virtual void begin_row() {}
  /// `inputs` are those of the Root. A mask among them is simplified for the body.
  virtual void emit(const std::vector<Lanes>& inputs, const Trip& trip) = 0;
  /// Handles whole vectors from `begin` to the row's end, which all hold these scalars.
  virtual void emit_repeated(const Vals& /*inputs*/, Val /*begin*/) {}
  virtual void end_row() {}
  /// After the loops. Makes the results known to the context.
  virtual void end() {}
};

std::unique_ptr<RootEmitter> make_root_emitter(NestState& state, const Root& root);
/// For a Reduce or a Scan.
std::unique_ptr<RootEmitter> make_combining_emitter(NestState& state, const tile::Op& op);

/// An AtomicRmw or AtomicCas on one element. Returns the old value.
Val emit_atomic(Context& context, const tile::Op& op, const Vals& operands);

}  // namespace tilefuse::cpu
