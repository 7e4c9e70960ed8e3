#pragma once

#include <set>
#include <vector>

#include "tile/ir.h"

namespace tilefuse::tile {

/// All that a kernel may do, besides computing.
struct Effects {
  struct Access {
    bool read = false;
    bool written = false;

    bool operator==(const Access&) const = default;
  };

  /// One per parameter. An integer is accessed if the kernel makes a pointer of it.
  std::vector<Access> params;
  /// One per parameter: the module's ops that may access its memory.
  std::vector<std::set<const Op*>> accessors;
  /// Whether it goes through addresses that come from no parameter, or stores one for later.
  bool follows_pointers = false;
  /// Whether it prints, asserts, or does something that the IR does not describe.
  bool is_observable = false;
};

/// Takes any module, and errs only toward more effects.
Effects effects_of(const Module& module);

}  // namespace tilefuse::tile
