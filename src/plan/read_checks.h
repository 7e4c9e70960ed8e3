#pragma once

#include <map>
#include <utility>
#include <vector>

#include "splice/splice.h"

/// The NaN check of tensors that no kernel of ours stores: inputs, and libraries' results.
namespace tilefuse::plan {

/// A nest with no body that visits each of the layout's elements once, and their offset.
std::pair<fusion::Nest, sym::Expr> nest_over(const graph::Layout& layout, Device device);

/// A nest that only checks `view`.
fusion::Nest checking_nest(const graph::Graph& graph, const graph::View& view, fusion::Watch watch);

/// Gives each check to a kernel that loads the same elements anyway. Failing that, the check runs
/// just before their next reader: a GPU has other work by then to hide the launch behind.
class ReadChecks {
 public:
  ReadChecks(const graph::Graph& graph, std::vector<splice::Task>& tasks);

  /// Has `view` checked as it is before the task at `position`, which must be yet to be taken.
  void place(const graph::View& view, const fusion::Watch& watch, size_t position);
  /// The kernels that must run before the task at that position, or after the last.
  std::vector<fusion::Nest> take_before(size_t position);

 private:
  struct Use {
    size_t position = 0;
    bool writes = false;
  };

  const graph::Graph& graph_;
  std::vector<splice::Task>& tasks_;
  /// By memory. It is empty if something may write memory that it does not name.
  std::map<graph::TensorId, std::vector<Use>> uses_;
  std::vector<std::vector<fusion::Nest>> before_;  ///< By position.
};

}  // namespace tilefuse::plan
