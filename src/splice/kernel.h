#pragma once

#include <set>
#include <vector>

#include "graph/graph.h"
#include "splice/premises.h"
#include "tile/ir.h"

namespace tilefuse::splice {

/// A launch of a user's kernel, open for editing.
struct Kernel {
  /// One config. Every variant is made from this code, so one proof serves them all.
  struct Body {
    tile::Module module;     ///< One function, whose regions each have one block.
    graph::KernelText text;  ///< Its parameters and options; `ttir` is empty.

    tile::Function& function() { return module.kernel(); }
    const tile::Function& function() const { return module.kernel(); }
  };

  graph::UserKernel launch;
  std::vector<graph::Value> operands;
  std::vector<Body> bodies;

  /// It means what its parts mean wherever these hold.
  Exprs conditions;
  std::vector<TilingCheck> checks;

  /// Null unless that parameter of the body is a pointer.
  const graph::View* view_of(const Body& body, int param) const {
    return std::get_if<graph::View>(&operands[body.text.params[param].argument]);
  }
  /// Takes on the premises of a proof about one config.
  void rely_on(const Premises& premises, int config);
};

/// The memories, each named by its first tensor, that a body may read and write.
struct Footprint {
  std::set<TensorId> read;
  std::set<TensorId> written;
};

Footprint footprint_of(const graph::Graph& graph, const Kernel& kernel, const Kernel::Body& body);

/// Refuses a launch that cannot be understood in full.
Kernel read_kernel(const graph::Node& node);

/// Removes the stores that nothing will read, and then the code and parameters that are dead.
void tidy(const graph::Graph& graph, Kernel& kernel, const std::set<TensorId>& wanted);

/// A node that launches the kernel.
graph::Node to_node(const graph::Graph& graph, Kernel kernel);

}  // namespace tilefuse::splice
