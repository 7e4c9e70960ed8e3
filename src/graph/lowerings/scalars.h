#pragma once

#include <string>

#include "graph/call.h"

namespace tilefuse::graph {

/// Makes the program raise unless a condition on sizes holds.
void check(const Call& c, const Expr& condition, const std::string& message);

}  // namespace tilefuse::graph
