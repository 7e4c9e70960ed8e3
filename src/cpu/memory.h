#pragma once

#include <functional>

#include "cpu/code.h"

namespace tilefuse::cpu {

/// A tile's elements across the lanes of a vector, with what is known of their pattern. The
/// patterns assume that no integer overflows between lanes, so only addresses rely on them.
struct Lanes {
  Val value;  ///< A scalar if all lanes agree.

  /// If set, lane `i` is `first + i * step`. `step` is an I64, in bytes for pointers.
  Val first = {};
  Val step = {};

  /// If set, these are pointers to the elements `offsets` after `base`.
  Val base = {};
  Val offsets = {};

  bool is_uniform() const { return !value.is_vector(); }
};

/// Masked-off lanes are never touched. A mask may be a scalar. An I1 takes a byte in memory.
Val load_lanes(Ty element, const Lanes& pointers, Val mask, Val other, bool is_volatile = false);
void store_lanes(const Lanes& pointers, Val value, Val mask);
/// Stores every lane, past the caches if they fill aligned vectors.
void stream_lanes(const Lanes& pointers, Val value);

/// For scratch, where whole vectors may be touched and lanes outside `mask` keep their contents.
Val load_scratch(Ty type, Val address);
void store_scratch(Val value, Val address, Val mask = {});

/// Applies scalar code to each lane in a loop, which is slow but short.
Val map_lanes(const Vals& operands, Ty result, const std::function<Val(const Vals&)>& body);

}  // namespace tilefuse::cpu
