#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusion/fuse.h"
#include "splice/premises.h"

/// Fuses pointwise work into users' kernels. docs/fusion.md describes the rules.
namespace tilefuse::splice {

struct Task {
  fusion::Task work;
  /// If there is one, it is launched in the place of `work.node`, and does all of `work.sources`.
  std::optional<graph::Node> fused = {};
  /// It runs only where this holds: a fused kernel where its proof does, and its parts elsewhere.
  Expr enabled = 1;
  std::vector<TilingCheck> checks = {};   ///< For the symbols in `enabled`.
  std::vector<std::string> unfused = {};  ///< Why each neighbour of a user's kernel was left out.
};

/// The tasks, in an order in which they can run.
std::vector<Task> splice(const graph::Graph& graph, std::vector<fusion::Task> tasks, bool enabled);

}  // namespace tilefuse::splice
