#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <vector>

#include "cpu/code.h"
#include "cpu/storage.h"
#include "runtime/kernel.h"

namespace tilefuse::cpu {

/// The register type of one element. Floats narrower than 32 bits are held as integers.
Ty register_type(const tile::Type& type);

/// The state of emitting one kernel.
class Context {
 public:
  using Failure = runtime::CpuCode::Failure;

  Context(Code& code, const tile::Module& module, const Analysis& analysis, const Storage& storage,
          const Options& options);

  Code& code;
  const tile::Module& module;
  const Analysis& analysis;
  const Storage& storage;
  const Options& options;

  /// Emits a block of scalar ops, and returns what it yields.
  std::function<Vals(const tile::Block&, const Vals& args)> emit_block;
  Val program;  ///< Counted over the whole grid.
  std::map<int, Val> extents;
  std::vector<Failure> failures;

  const tile::Type& type(tile::Value value) const { return analysis.type(value); }
  /// A scalar's value, or the address of a tile's buffer. Null for a tile that is in none.
  Val& operator[](tile::Value value) { return values_[value.id]; }

  Val length(tile::Dim dim) const;
  Val elements(const tile::Shape& shape) const;
  /// Memory for a tile that is about to be written.
  Val allocate(const Buffer& buffer, const tile::Type& type);
  Val allocate(tile::Value value) { return allocate(storage.of_value.at(value.id), type(value)); }
  Val reserve(int slot, Val bytes);

  /// The runtime's Frame, and a field of it.
  Val frame() const { return code.param(0); }
  Val frame_field(size_t offset, Ty type) const;
  void set_frame_field(size_t offset, Val value) const;

  /// Ends the launch if `condition` holds, after `describe` has filled in the frame.
  void fail_if(Val condition, const Failure& failure, const std::function<void()>& describe = {});
  /// For `describe`: makes the message end with this program's id.
  void blame_program() const;

 private:
  std::vector<Val> values_;
  Val arena_;
};

}  // namespace tilefuse::cpu
