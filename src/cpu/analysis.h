#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tile/ir.h"

namespace tilefuse::cpu {

/// Says where in a tile a nest is: for each axis, the coordinate that runs along it. Coordinates
/// count the nest's loops from the outermost, and higher ones are computed from those.
using Index = std::vector<int>;
constexpr int kZero = -1;      ///< The axis has length 1.
constexpr int kComputed = -2;  ///< Stands for any computed coordinate while planning.

/// A shape without its axes of length 1: one axis per loop of a nest.
tile::Shape loop_shape(const tile::Shape& shape);
/// The index at which a nest over `shape` visits a tile of that shape.
Index natural_index(const tile::Shape& shape);
/// The last axis that is longer than 1, or -1.
int innermost_axis(const tile::Shape& shape);
/// The number of elements, unless an axis is a run-time extent.
std::optional<int64_t> static_size(const tile::Shape& shape);

/// Whether the op is one of the block's own, and not null.
bool is_in(const tile::Block& block, const tile::Op* op);
/// Whether the op, or one inside it, must run even if nothing uses its results.
bool has_effects(const tile::Op& op);
/// Whether a Reduce or a Scan can combine many elements at once.
bool combines_lanes(const tile::Op& op);
bool is_reverse_scan(const tile::Op& op);
/// The mask of a memory access, if it has one.
tile::Value mask_of(const tile::Op& op);
/// Such as " (model.py:12, in kernel add)", to end a message.
std::string describe_place(const tile::Module& module, tile::Location location);

/// A value that control flow hands from `source` to `destination` when it passes `op`.
struct Transfer {
  const tile::Op* op;
  tile::Value source;
  tile::Value destination;
};

/// Those of one For, While or If. A loop's results are not destinations: see `loop_state`.
std::vector<Transfer> transfers_of(const tile::Op& op);
/// The block argument whose last value is result `i` of a For or a While.
tile::Value loop_state(const tile::Op& loop, size_t i);

/// Facts about a function's values. The function must outlive this and not change.
class Analysis {
 public:
  static constexpr int kUnknownOrigin = -1;

  explicit Analysis(const tile::Function& function);

  const tile::Function& function() const { return function_; }
  const tile::Type& type(tile::Value value) const { return function_.type(value); }
  /// Null for a block argument.
  const tile::Op* definition(tile::Value value) const { return definitions_[value.id]; }
  bool is_used(tile::Value value) const { return used_[value.id]; }

  /// The most elements that a tile of this shape can have, if its extents have known limits.
  std::optional<int64_t> largest_size(const tile::Shape& shape) const;
  /// Whether exchanging these axes is worth a pass through scratch with shuffles of whole vectors.
  bool suits_shuffles(const tile::Shape& shape, int a, int b) const;

  /// Whether each element of the result can be computed by itself, where it is needed.
  bool is_lazy(const tile::Op& op) const;
  /// Whether the op only renames, reorders or repeats its operand's axes.
  bool is_view(const tile::Op& op) const;
  /// Where a lazy op reads operand `i` to give its result at `index`.
  Index operand_index(const tile::Op& op, size_t i, const Index& index) const;

  /// The parameters that a pointer may derive from.
  const std::set<int>& origins(tile::Value pointer) const { return origins_[pointer.id]; }
  bool is_restrict(int origin) const;
  bool may_alias(tile::Value a, tile::Value b) const;
  /// Whether the two are computed in the same way from the same values.
  bool same_elements(tile::Value a, tile::Value b) const;

  /// The constant by which a value grows from one step of `coordinate` to the next, as long as no
  /// integer overflows. Pointers grow in elements.
  std::optional<int64_t> slope(tile::Value value, const Index& index, int coordinate) const;
  /// Whether the value is a start plus a stride per axis, as long as no integer overflows.
  bool is_affine(tile::Value value) const;
  /// Whether the value is computed from scalars and positions alone.
  bool is_symbolic(tile::Value value) const;
  std::optional<int64_t> constant(tile::Value value) const;

 private:
  void find_origins();
  void note_limit(const tile::Op& extent);
  bool is_transposition(const tile::Op& op) const;
  bool is_uniform(tile::Value value) const;
  std::optional<int64_t> find_slope(const tile::Op& op, const Index& index, int coordinate) const;

  const tile::Function& function_;
  std::vector<const tile::Op*> definitions_;
  std::vector<bool> used_;
  std::vector<bool> symbolic_;
  std::vector<bool> affine_;
  std::vector<std::set<int>> origins_;
  std::map<tile::Dim, int64_t> limits_;                                   ///< Of run-time extents.
  mutable std::map<std::pair<int, int>, std::optional<int64_t>> slopes_;  ///< By value and axis.
};

/// The coordinate along which a Reduce or a Scan combines.
int coordinate_of(const Analysis& analysis, const tile::Op& op);

}  // namespace tilefuse::cpu
