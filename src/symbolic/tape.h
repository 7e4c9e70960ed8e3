#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "symbolic/function.h"

namespace tilefuse::sym {

/// Names one value of a tape: the index of the instruction that gives it.
using Slot = int32_t;

struct Instruction {
  enum class Kind : uint8_t { Constant, Symbol, Apply };

  Kind kind = Kind::Constant;
  Fn fn = Fn::Add;  ///< For Apply, whose operands are earlier slots.
  Slot a = 0;
  Slot b = 0;
  int64_t constant = 0;
};

/// Size expressions flattened into straight-line code: the form in which a Program stores them.
using Tape = std::vector<Instruction>;

/// Fills in `values`, one per instruction. The caller has set those of the symbols.
void evaluate(const Tape& tape, std::span<int64_t> values);

}  // namespace tilefuse::sym
