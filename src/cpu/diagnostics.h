#pragma once

#include "cpu/context.h"
#include "cpu/memory.h"

namespace tilefuse::cpu {

/// Fails the launch unless `holds` is true in every lane.
void emit_assert(Context& context, const tile::Op& op, Val holds);

/// Tile operands must be in buffers.
void emit_print(Context& context, const tile::Op& op);

/// If the options ask for it, fails the launch when a lane that is on points outside the argument
/// that it derives from.
void check_bounds(Context& context, const tile::Op& access, const Lanes& pointers, Val mask);

/// Accesses that `check_bounds` cannot check, each as "load (model.py:12, in kernel f)".
std::vector<std::string> unchecked_accesses(const tile::Module& module, const Analysis& analysis);

}  // namespace tilefuse::cpu
