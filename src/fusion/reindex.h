#pragma once

#include <map>

#include "fusion/nest.h"

/// Restates a nest's expressions over other indices.
namespace tilefuse::fusion {

/// What to put for each index, by its id. Other indices stay.
using IndexValues = std::map<int, Expr>;

Expr reindex(const Expr& expr, const IndexValues& values);
/// The same for every statement. The axes are the caller's to change.
void reindex(Nest& nest, const IndexValues& values);

/// The first id past those of the nest's axes and lookups.
int unused_id(const Nest& nest);

}  // namespace tilefuse::fusion
