#include "symbolic/tape.h"

namespace tilefuse::sym {

void evaluate(const Tape& tape, std::span<int64_t> values) {
  for (size_t i = 0; i < tape.size(); ++i) {
    const Instruction& step = tape[i];
    if (step.kind == Instruction::Kind::Constant) {
      values[i] = step.constant;
    } else if (step.kind == Instruction::Kind::Apply) {
      values[i] = evaluate(step.fn, values[step.a], values[step.b]);
    }
  }
}

}  // namespace tilefuse::sym
