#pragma once

#include <optional>

#include "fusion/nest.h"
#include "tile/builder.h"

namespace tilefuse::schedule {

/// A sum of (x - center)^2 or of exp(x - center), which can be gathered in the same pass that finds
/// the center. Each lane sums around a running center, and is corrected at the end.
struct EarlySum {
  enum class Kind : uint8_t { Squares, Exponentials };

  Kind kind = Kind::Squares;
  int terms = 0;  ///< The statement x.
  int center = 0;
  DType dtype = DType::F32;

  tile::Values initial(tile::Builder& b, const tile::Shape& shape) const;
  /// Takes in the lanes of `x` for which `inside` holds, or all of them if it is null. Exponentials
  /// also need `peak`, the largest of them in each row.
  tile::Values advance(tile::Builder& b, const tile::Values& state, tile::Value x,
                       tile::Value inside, tile::Value peak) const;
  /// Each lane's part of the sum.
  tile::Value finish(tile::Builder& b, const tile::Values& state, tile::Value true_center) const;
};

/// What the statement sums, if it has that form. The caller must know the center to be one number.
std::optional<EarlySum> as_early_sum(const fusion::Nest& nest, int statement);

}  // namespace tilefuse::schedule
