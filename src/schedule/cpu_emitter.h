#pragma once

#include "schedule/emitter.h"

namespace tilefuse::schedule {

/// What the CPU's schedules share: a tile with exact extents, reached through strides.
class TileEmitter : public Emitter {
 protected:
  struct TileAxis {
    fusion::Axis axis;
    tile::Value start;
  };

  TileEmitter(const graph::Graph& graph, const fusion::Nest& nest, tile::Builder& builder)
      : Emitter(graph, nest, builder, tile::Scalar::I64) {}

  /// Gives the indices of the axes in `tile_` their values.
  void bind_tile();
  tile::Value address(tile::Value base, const sym::Expr& offset) override;
  tile::Value in_bounds(const std::vector<int>& /*axes*/) override { return {}; }

  std::vector<TileAxis> tile_;
  tile::Shape shape_;
};

/// Tells the code generator which pointer parameters reach memory that no other does.
void mark_restrict(Kernel& kernel);

}  // namespace tilefuse::schedule
