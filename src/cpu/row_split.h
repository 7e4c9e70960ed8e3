#pragma once

#include <set>
#include <vector>

#include "cpu/evaluator.h"

namespace tilefuse::cpu {

/// Splits each row of a nest by its masks into a body, where comparisons of positions with bounds
/// are all true, a dead part, where every mask is false, and the edges between.
class RowSplit {
 public:
  RowSplit(Context& context, const Nest& nest);

  /// The comparisons that hold throughout the body.
  const std::set<Site>& comparisons() const { return comparisons_; }
  /// Whether the body may start after the row does.
  bool has_lower_bounds() const { return has_lower_bounds_; }
  /// Whether in the dead part the stores do nothing and each other root sees one repeated value.
  bool has_dead_part() const { return has_dead_part_; }

  struct Bounds {
    Val body_begin;
    Val body_end;
    Val dead_begin;
  };

  /// Emits the bounds for the current row.
  Bounds measure(Evaluator& evaluator) const;

 private:
  /// A condition that a mask requires.
  struct Term {
    tile::Value value;
    Index index;
    int64_t slope = 0;                  ///< If 0, the term is the same along the row.
    int varying = 0;                    ///< Which operand of the comparison has the slope.
    tile::IntPredicate predicate = {};  ///< With the varying operand on the left.

    bool is_upper_bound() const;
  };
  using Terms = std::vector<Term>;

  /// The positions where a term is surely true, and the one from which it is surely false.
  struct Span {
    Val begin;
    Val end;
    Val false_from;
  };

  bool is_formula(tile::Value value) const;
  void collect_terms(tile::Value mask, const Index& index, bool symbolic, Terms& terms) const;
  void note_mask(tile::Value mask, const Index& index);
  bool ends(tile::Value mask, const Index& index, bool symbolic);
  bool settles(tile::Value value, const Index& index, bool behind_buffer, std::set<Site>& seen);
  Span span_of(const Term& term, Evaluator& evaluator) const;

  Context& context_;
  int inner_;
  tile::Dim length_;
  std::set<Site> comparisons_;
  Terms body_terms_;
  std::vector<Terms> dead_masks_;
  bool has_lower_bounds_ = false;
  bool has_dead_part_ = true;
};

}  // namespace tilefuse::cpu
