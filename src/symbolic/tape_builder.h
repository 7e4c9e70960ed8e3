#pragma once

#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "symbolic/expr.h"
#include "symbolic/tape.h"

namespace tilefuse::sym {

/// Writes expressions that hold no indices onto a tape, each distinct value once.
class TapeBuilder {
 public:
  Slot slot(const Expr& expr);
  std::vector<Slot> slots(const Exprs& exprs);
  const Tape& tape() const { return tape_; }
  /// The tape's values when each symbol is its hint.
  std::vector<int64_t> hints() const;

 private:
  Slot emit(const Expr& expr);
  Slot append(const Instruction& instruction);
  Slot apply(Fn fn, Slot a, Slot b);

  Tape tape_;
  std::unordered_map<Expr, Slot> slots_;
  std::map<std::tuple<Fn, Slot, Slot>, Slot> applied_;
};

}  // namespace tilefuse::sym
