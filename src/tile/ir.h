#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tile/op_kind.h"
#include "tile/type.h"

/// The tile IR: SSA over tiles, with TTIR's meaning. Everything is a plain value, so copying a
/// Function clones it.
namespace tilefuse::tile {

/// An SSA value: an index into its Function's `types`.
struct Value {
  int32_t id = -1;

  explicit operator bool() const { return id >= 0; }
  bool operator==(const Value&) const = default;
};

/// An attribute that is only carried through, as its TTIR text.
struct Verbatim {
  std::string text;

  bool operator==(const Verbatim&) const = default;
};

using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>, Verbatim>;

class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

  void set(std::string_view name, Attribute value);
  void erase(std::string_view name);
  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  const std::vector<Entry>& entries() const { return entries_; }

  /// Each of these requires an attribute of that name and type.
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const std::vector<int64_t>& list(std::string_view name) const;

 private:
  std::vector<Entry> entries_;
};

/// A line of the user's source. `file` indexes Module::files, and is -1 where there is none.
struct Location {
  int32_t file = -1;
  int32_t line = 0;
};

struct Op;

struct Block {
  std::vector<Value> args;
  std::vector<Op> ops;  ///< The last is a terminator.
};

/// The first block is the entry. More blocks come only from Branch and CondBranch.
struct Region {
  std::vector<Block> blocks;
};

struct Successor {
  int block = 0;  ///< In the same region.
  std::vector<Value> args = {};
};

struct Op {
  OpKind kind = OpKind::Opaque;
  std::vector<Value> operands = {};
  std::vector<Value> results = {};
  Attributes attrs = {};
  std::vector<Region> regions = {};
  std::vector<Successor> successors = {};
  Location location = {};
};

struct Function {
  std::string name;
  Region body;
  std::vector<Type> types;  ///< Of every value.
  std::vector<Type> result_types;
  /// One per parameter. "tt.divisibility" is Triton's. "tf.restrict" on a pointer promises that
  /// memory written through it is reached through no other parameter, and that memory read
  /// through it is written through no other.
  std::vector<Attributes> param_attrs;
  std::vector<std::string> param_names;  ///< Empty strings where they are unknown.
  Attributes attrs;

  const std::vector<Value>& params() const { return body.blocks.front().args; }
  const Type& type(Value value) const { return types[value.id]; }
  Value add_value(Type type);
};

struct Module {
  std::vector<Function> functions;  ///< The kernel comes first, then what it calls.
  std::vector<std::string> files;
  Attributes attrs;

  const Function& kernel() const { return functions.front(); }
  Function& kernel() { return functions.front(); }
  /// Null if there is none of that name.
  const Function* find_function(std::string_view name) const;
  /// Such as "model.py:12", or empty.
  std::string describe(Location location) const;
};

/// Visits every op in program order, an op before those in its regions.
void walk(const Region& region, const std::function<void(const Op&)>& visit);
void walk(Region& region, const std::function<void(Op&)>& visit);

}  // namespace tilefuse::tile
