#pragma once

#include <map>
#include <optional>

#include "fusion/nest.h"

namespace tilefuse::plan {

/// An update of an input under a mask stores the other elements back as they were, perhaps by way
/// of other tensors. Nothing may ever have written those, so the NaN check passes over them.
class KeptValues {
 public:
  explicit KeptValues(const graph::Graph& graph);

  /// The value of a store, with 0 in place of what is only kept. It may add statements to the nest.
  int zeroed(fusion::Nest& nest, const fusion::Statement& store) const;

 private:
  std::optional<graph::TensorId> home_of(graph::TensorId tensor) const;

  const graph::Graph& graph_;
  /// By memory: the input that it is, or that its values are on their way to.
  std::map<graph::TensorId, graph::TensorId> homes_;
};

}  // namespace tilefuse::plan
