#pragma once

#include <string>

#include "graph/call.h"

namespace tilefuse::graph {

/// Makes the program raise unless a condition on sizes holds.
void check(const Call& c, const Expr& condition, const std::string& message);

/// For the operands whose sizes tracing does not compare, and which a kernel would read past the
/// end of. A mismatch that is plain while compiling is left for eager to report.
void check_sizes(const Call& c, const Exprs& given, const Exprs& wanted);
/// Likewise, where axes of length 1 are stretched, added or dropped at the front.
void check_broadcast(const Call& c, const Exprs& given, const Exprs& wanted);

}  // namespace tilefuse::graph
