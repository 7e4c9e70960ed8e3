#pragma once

#include <optional>
#include <vector>

#include "splice/accesses.h"

/// Which elements a kernel's accesses reach.
namespace tilefuse::splice {

/// An access in the terms in which its author thought of it. Where a mask says `e < n`, `e` becomes
/// a coordinate that runs up to `n`, and takes the place of one of its variables. An offset such as
/// `row * n + column` can then be taken apart with no division.
class Chart {
 public:
  struct Coordinate {
    Axis axis;
    Expr value;  ///< In the access's variables. It is never negative.
  };

  explicit Chart(const Access& access);

  const std::vector<Coordinate>& coordinates() const { return coordinates_; }
  /// An expression that is equal to `expr` wherever the access is made.
  Expr operator()(Expr expr) const;

 private:
  std::vector<Coordinate> coordinates_;
  std::vector<std::pair<int, Expr>> replacements_;
};

/// Axes such that the access is made once at each of their points and nowhere else, if some are
/// found. What that depends on goes to `conditions`.
std::optional<std::vector<Axis>> box_of(const Access& access, const Chart& chart,
                                        Exprs& conditions);

/// Whether `offset` takes each value from 0 up to the number of points once, given `conditions`.
bool is_dense(const Expr& offset, std::vector<Axis> axes, Exprs& conditions);

/// Whether the accesses together reach each of `count` elements from `first` on once, and no other.
bool covers(const std::vector<Access>& accesses, const Expr& first, const Expr& count,
            Premises& premises);

/// About how many elements an access moves, at the likely sizes.
double likely_traffic(const Access& access);

}  // namespace tilefuse::splice
