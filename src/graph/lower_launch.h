#pragma once

#include <map>
#include <vector>

#include "graph/call.h"

namespace tilefuse::graph {

/// Lowers the calls of `tilefuse.launch`, which takes storages and returns their new contents.
///
/// A kernel usually runs on a copy of each storage that it writes, which `elide_copies` removes.
/// But an input may be a view of more memory than the graph knows of, and a kernel can reach all of
/// that. So it runs on the input itself, and it is the old contents that move to a copy.
class LaunchLowerer {
 public:
  /// `values` has what each value of the source graph has been lowered to.
  LaunchLowerer(Builder& builder, std::vector<Value>& values) : b_(builder), values_(values) {}

  void lower(const Call& context, const source::Call& call);
  /// Must precede the lowering of any other call. Returns true if that leaves nothing to do, since
  /// the call would only copy a kernel's results to where they are.
  bool make_way_for(const source::Graph& source, const source::Call& call);
  /// Must precede reading the graph's outputs.
  void finish();

 private:
  /// An input whose source value is no longer in the input's memory.
  struct Displaced {
    View memory;
    int source = 0;  ///< The call that displaced it.
  };

  View read(source::ValueId id) const;
  bool holds(const View& memory, source::ValueId id) const;
  /// Puts a root's contents in the memory of the input `home`, and returns that.
  View move_home(source::ValueId root, source::ValueId home, bool is_written);
  /// Moves all source values that are in this memory to a copy of it.
  void set_aside(const View& memory);
  View private_copy(const View& root);

  Builder& b_;
  std::vector<Value>& values_;
  std::map<int, Displaced> displaced_;  // By source value.
};

}  // namespace tilefuse::graph
