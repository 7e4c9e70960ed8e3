#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/dtype.h"

namespace tilefuse::tile {

/// Integers are signless, as in TTIR: each op says how it reads them.
enum class Scalar : uint8_t {
  I1,
  I8,
  I16,
  I32,
  I64,
  F8E4M3,
  F8E5M2,
  F8E4M3FNUZ,
  F8E5M2FNUZ,
  F16,
  BF16,
  F32,
  F64,
};

int bit_width(Scalar scalar);
bool is_float(Scalar scalar);
/// The type that holds a `dtype` in a register. Bool gives I1; in memory it is an I8.
Scalar scalar_of(DType dtype);
/// As TTIR spells it.
std::string_view name_of(Scalar scalar);
std::optional<Scalar> scalar_named(std::string_view name);
/// The low bits of `value` that an integer type holds, sign-extended. An I1 gives 0 or 1.
int64_t wrap_integer(Scalar scalar, int64_t value);

/// The length of one axis of a tile: a positive constant, or one of the function's run-time
/// extents, which an Extent op defines.
using Dim = int64_t;
using Shape = std::vector<Dim>;

constexpr Dim dynamic_dim(int extent) { return -1 - extent; }
constexpr bool is_dynamic(Dim dim) { return dim < 0; }
constexpr int extent_of(Dim dim) { return static_cast<int>(-1 - dim); }

/// A number, a pointer, or a tile of either.
struct Type {
  Scalar scalar = Scalar::I32;  ///< The element, or what it points to in the end.
  int pointer_depth = 0;
  Shape shape = {};  ///< Empty for a single element.
  /// The text of a type that is only carried through, such as a tensor descriptor's. If it is
  /// set, the other fields mean nothing.
  std::string opaque = {};
  /// Of the outermost pointer, as TTIR spells it. Empty unless it is special, as for `tl.const`.
  std::string address_space = {};

  bool is_tile() const { return !shape.empty(); }
  bool is_pointer() const { return pointer_depth > 0; }
  int rank() const { return static_cast<int>(shape.size()); }
  Type element() const { return with_shape({}); }
  Type pointee() const { return {scalar, pointer_depth - 1, shape}; }
  Type with_shape(Shape other) const {
    return {scalar, pointer_depth, std::move(other), {}, address_space};
  }
  Type with_scalar(Scalar other) const { return {other, 0, shape}; }
  bool operator==(const Type&) const = default;
};

inline Type pointer_to(Scalar scalar) { return {scalar, 1}; }

/// As TTIR spells it. Run-time extent 2 is `?2`, as in `tensor<?2x8xf32>`.
std::ostream& operator<<(std::ostream& out, const Type& type);

}  // namespace tilefuse::tile
