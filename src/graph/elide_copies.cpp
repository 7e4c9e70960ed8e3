#include <algorithm>
#include <limits>
#include <numeric>

#include "graph/passes.h"
#include "graph/uses.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

constexpr int kNever = std::numeric_limits<int>::max();

struct Life {
  int last_read = -1;
  int overwritten_at = kNever;
  TensorId successor = -1;
  bool borrowed = false;  ///< Its memory is an input's or a constant's.
  bool returned = false;
  bool aliased = false;  ///< A fallback may have tied another tensor to its memory.
};

class CopyElider {
 public:
  explicit CopyElider(Graph& graph)
      : graph_(graph),
        lives_(graph.tensors.size()),
        renamed_(graph.tensors.size()),
        dropped_(graph.nodes.size()) {
    std::iota(renamed_.begin(), renamed_.end(), 0);
    survey();
  }

  void run() {
    // Copies that are only read go first, since they hide the chains that updates form.
    for (const bool updated : {false, true}) {
      for (int i = 0; i < graph_.nodes.size(); ++i) {
        const auto original = dropped_[i] ? std::nullopt : copied_tensor(graph_.nodes[i]);
        if (!original) continue;
        const TensorId copy = graph_.nodes[i].result().tensor;
        if (updated != (lives_[copy].overwritten_at != kNever) || lives_[copy].aliased) continue;
        if (updated ? update_in_place(*original, copy) : can_share(*original, copy)) {
          merge(copy, *original);
          dropped_[i] = true;
        }
      }
    }
    rewrite();
  }

 private:
  void survey() {
    for (const auto* values : {&graph_.inputs, &graph_.constants}) {
      for_each_view(*values, [&](const View& view) { lives_[view.tensor].borrowed = true; });
    }
    for (int i = 0; i < graph_.nodes.size(); ++i) {
      const Node& node = graph_.nodes[i];
      const bool aliases = ties_memories(node);
      for_each_view(node.operands, [&](const View& view) {
        lives_[view.tensor].last_read = i;
        lives_[view.tensor].aliased |= aliases;
      });
      for_each_view(node.results, [&](const View& view) {
        Life& life = lives_[view.tensor];
        life.aliased = aliases;
        if (const auto old = graph_.tensors[view.tensor].overwrites) {
          lives_[*old].overwritten_at = i;
          lives_[*old].successor = view.tensor;
          life.borrowed = lives_[*old].borrowed;
          life.aliased |= lives_[*old].aliased;
        }
      });
    }
    for_each_view(graph_.outputs, [&](const View& view) {
      lives_[view.tensor].returned = true;
      lives_[view.tensor].last_read = static_cast<int>(graph_.nodes.size());
    });
  }

  TensorId resolve(TensorId tensor) const {
    while (renamed_[tensor] != tensor) tensor = renamed_[tensor];
    return tensor;
  }

  // The tensor that `node` reads, if it moves every element of that to `offset`, where it was.
  std::optional<TensorId> moved_tensor(const Node& node, const Expr& offset) const {
    const Loop& loop = *node.loop();
    const View& source = node.operand(0);
    const Layout& whole = graph_.tensors[source.tensor].layout;
    const bool moves = whole.dtype == node.result().layout.dtype &&
                       whole.dtype == source.layout.dtype && dense_order(whole) &&
                       whole.numel() == sym::product(loop.domain) &&
                       source.layout.offset_of(loop.indices[0]) == offset;
    return moves ? std::optional(resolve(source.tensor)) : std::nullopt;
  }

  std::optional<TensorId> copied_tensor(const Node& node) const {
    const Map* map = node.loop() != nullptr ? node.loop()->as<Map>() : nullptr;
    if (map == nullptr || map->op != ScalarOp::Cast) return std::nullopt;
    const Layout& layout = node.result().layout;
    if (!dense_order(layout)) return std::nullopt;
    return moved_tensor(node, layout.offset_of(sym::indices(layout.sizes)));
  }

  // Whoever is handed a tensor sees the strides of its axes of length 1 too.
  bool same_shape(TensorId a, TensorId b) const {
    const Layout& x = graph_.tensors[a].layout;
    const Layout& y = graph_.tensors[b].layout;
    return x.sizes == y.sizes && x.strides == y.strides;
  }

  bool can_share(TensorId original, TensorId copy) const {
    const Life& life = lives_[original];
    if (life.aliased || life.overwritten_at <= lives_[copy].last_read) return false;
    return !lives_[copy].returned ||
           (!life.borrowed && !life.returned && same_shape(original, copy));
  }

  bool update_in_place(TensorId original, TensorId copy) {
    const Life& life = lives_[original];
    if (life.aliased || life.last_read >= lives_[copy].overwritten_at) return false;
    TensorId last = copy;
    while (lives_[last].successor >= 0) last = lives_[last].successor;
    if (lives_[last].aliased) return false;
    if (life.overwritten_at == kNever) {
      return !life.borrowed && (!lives_[last].returned || same_shape(original, copy));
    }

    // The original is overwritten too. If that is with the updated copy, it can hold the update.
    const Node& write_back = graph_.nodes[life.overwritten_at];
    const auto* scatter = write_back.loop() != nullptr ? write_back.loop()->as<Scatter>() : nullptr;
    if (scatter == nullptr || !scatter->lookups.empty() || scatter->condition != 1 ||
        scatter->combine || lives_[last].returned || !dense_order(write_back.operand(0).layout) ||
        moved_tensor(write_back, scatter->offset) != last ||
        lives_[life.successor].overwritten_at <= lives_[last].last_read) {
      return false;
    }
    dropped_[life.overwritten_at] = true;
    merge(life.successor, last);
    for (TensorId t = copy; t >= 0; t = lives_[t].successor) lives_[t].borrowed = life.borrowed;
    return true;
  }

  void merge(TensorId gone, TensorId kept) {
    renamed_[gone] = kept;
    std::optional<int>& result_of = graph_.tensors[kept].result_of;
    if (!result_of) result_of = graph_.tensors[gone].result_of;
    Life& life = lives_[kept];
    life.last_read = std::max(life.last_read, lives_[gone].last_read);
    life.returned |= lives_[gone].returned;
    if (lives_[gone].overwritten_at != kNever) {
      life.overwritten_at = lives_[gone].overwritten_at;
      life.successor = lives_[gone].successor;
    }
  }

  void rewrite() {
    const auto rename = [&](View& view) { view.tensor = resolve(view.tensor); };
    std::vector<Node> kept;
    for (int i = 0; i < graph_.nodes.size(); ++i) {
      if (dropped_[i]) continue;
      for_each_view(graph_.nodes[i].operands, rename);
      kept.push_back(std::move(graph_.nodes[i]));
    }
    graph_.nodes = std::move(kept);
    for_each_view(graph_.outputs, rename);
    for (Tensor& tensor : graph_.tensors) {
      if (tensor.overwrites) tensor.overwrites = resolve(*tensor.overwrites);
    }
  }

  Graph& graph_;
  std::vector<Life> lives_;
  std::vector<TensorId> renamed_;
  std::vector<bool> dropped_;
};

}  // namespace

void elide_copies(Graph& graph) { CopyElider(graph).run(); }

}  // namespace tilefuse::graph
