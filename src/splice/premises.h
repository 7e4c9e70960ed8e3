#pragma once

#include <set>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "fusion/nest.h"
#include "support/text.h"
#include "symbolic/tiling.h"

namespace tilefuse::splice {

using fusion::Axis;
using graph::TensorId;
using sym::Expr;
using sym::Exprs;

/// Ends one attempt to fuse. Its text is the reason that the user reads.
class Refusal : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Refusal(cat(parts...));
}

/// For each trip of the loops, the box of all start + sum(i * stride) with 0 <= i < count.
struct Boxes {
  std::vector<Axis> loops;
  Expr start;
  Exprs strides;  ///< They use no index.
  Exprs counts;
};

/// A question that the Program answers once for each set of sizes, by giving `symbol` a value.
struct TilingCheck {
  sym::Tiling tiling;
  Exprs inputs;
  Expr symbol;
};

/// What the proofs about one graph share.
class Context {
 public:
  explicit Context(const graph::Graph& graph);

  const graph::Graph& graph() const { return graph_; }
  /// Whether the Program's inputs give this symbol its value.
  bool is_given(const Expr& symbol) const { return given_.contains(symbol); }
  /// A truth value that is likely to be 1.
  Expr new_symbol();

 private:
  const graph::Graph& graph_;
  std::set<Expr> given_;
  int symbols_ = 0;
};

/// What a proof takes for granted about sizes, and the Program must therefore check.
class Premises {
 public:
  /// If they are `expected` to matter at the likely sizes, they must hold there.
  Premises(Context& context, bool expected) : context_(context), expected_(expected) {}

  /// Takes on all of the conditions, or none if one is not plausible.
  bool assume(const Exprs& conditions);
  /// Takes on the condition, or refuses.
  void require(const Expr& condition, std::string_view otherwise);
  /// Takes on that the boxes hold each integer from 0 up to `size` once, if that is plausible.
  bool assume_tiling(const std::vector<Boxes>& families, const Expr& size);

  const Exprs& conditions() const { return conditions_; }
  const std::vector<TilingCheck>& checks() const { return checks_; }

 private:
  Context& context_;
  bool expected_;
  Exprs conditions_;
  std::vector<TilingCheck> checks_;
};

/// Their conjunction, as one atom.
Expr all_of(const Exprs& conditions);

/// A bound on the absolute value that uses no index.
Expr magnitude(const Expr& expr);

}  // namespace tilefuse::splice
