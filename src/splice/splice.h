#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusion/fuse.h"
#include "splice/premises.h"

/// Fuses pointwise work into users' kernels. docs/fusion.md describes the rules.
namespace tilefuse::splice {

/// Marks a task as part of one way of a runtime::Choice.
struct Way {
  std::string label;
  Expr open;
  Expr size;
  bool is_first = false;
  bool is_timed = false;
};

struct Task {
  fusion::Task work;
  /// If there is one, it is launched in the place of `work.node`, and does all of `work.sources`.
  /// `work.parts` are then the tasks that it stands for.
  std::optional<graph::Node> fused = {};
  /// It runs only where this holds: a fused kernel where its proof does, and its parts elsewhere.
  Expr enabled = 1;
  std::vector<TilingCheck> checks = {};   ///< For the symbols in `enabled`.
  std::vector<std::string> unfused = {};  ///< Why each neighbour of a user's kernel was left out.
  /// If a fused kernel computes an operand of a dot many times over, the tasks that would not.
  std::vector<Task> cautious = {};
  std::optional<Way> way = {};
};

/// The tasks, in an order in which they can run. With `may_gamble` it also makes the fusions that
/// only timing can judge.
std::vector<Task> splice(const graph::Graph& graph, std::vector<fusion::Task> tasks, bool enabled,
                         bool may_gamble);

}  // namespace tilefuse::splice
