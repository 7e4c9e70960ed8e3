#pragma once

#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "cpu/context.h"
#include "cpu/memory.h"

namespace tilefuse::cpu {

/// A tile at an index.
using Site = std::pair<int, Index>;

/// Computes elements of tiles inside a nest, each once, and in the outermost loop where it can be.
class Evaluator {
 public:
  /// The nest must have at least one element, or hoisted loads might not be valid.
  Evaluator(Context& context, int loops);

  /// Emits `loop`, ahead of which anything that it does not change is computed.
  void descend(const std::function<void()>& loop);
  /// Starts a trip of the innermost open loop. With several lanes it covers that many positions,
  /// of which only the `active` ones exist.
  void set_position(int coordinate, Val position, int lanes = 1, Val active = {});
  Val position(int coordinate) const;
  Val active() const { return active_; }

  /// `index` with `coordinate` replaced by a scalar that is known before the open loops.
  Index pinned(Index index, int coordinate, Val position);

  /// Until further notice, masks may take these comparisons to be true.
  void assume(std::set<Site> comparisons) { assumed_ = std::move(comparisons); }

  Lanes lanes(tile::Value value, const Index& index) { return element(value, index).lanes; }
  /// An access's mask, or true if `mask` is null. Lanes that do not exist are not ruled out.
  Val mask(tile::Value mask, const Index& index) { return mask_element(mask, index).lanes.value; }
  /// Where the element at `index` lies in a buffer.
  Val address(Val buffer, const tile::Type& type, const Index& index);

 private:
  struct Element {
    Lanes lanes;
    size_t level = 0;  ///< How many loops it is inside.
  };

  struct Level {
    Label hoisted = nullptr;  ///< The open end of the code ahead of the next loop inward.
    std::map<Site, Element> known;
  };

  size_t depth() const { return levels_.size() - 1; }
  Element at_level(size_t level, const std::function<Lanes()>& emit);
  Element combine(const std::vector<Element>& inputs, const std::function<Lanes()>& emit);

  Element coordinate(int id) const;
  int add_coordinate(const Element& element);
  Element element(tile::Value value, const Index& index);
  Element mask_element(tile::Value mask, const Index& index);
  Element follow_recipe(const tile::Op& op, tile::Value value, const Index& index);
  Element elementwise(const tile::Op& op, const Index& index);
  Element load(const tile::Op& op, const Index& index);
  Element rearranged(const tile::Op& op, tile::Value value, const Index& index);
  /// The sum of each coordinate times its stride.
  Element dot(const Index& index, const Vals& strides);
  Element flat_position(const tile::Shape& shape, const Index& index);
  Element read(tile::Value tile, const Element& position);

  Context& context_;
  Code& code_;
  std::vector<Level> levels_;
  std::vector<Element> coordinates_;
  Val active_;
  std::set<Site> assumed_;
};

/// A tile of pointers as I64s: its first address, and the bytes to the next one along each loop.
struct AddressGrid {
  Val start;
  Vals strides;
};

AddressGrid measure_addresses(Context& context, tile::Value pointers);

}  // namespace tilefuse::cpu
