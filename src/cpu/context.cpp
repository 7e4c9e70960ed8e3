#include "cpu/context.h"

#include <algorithm>

#include "runtime/cpu_abi.h"

namespace tilefuse::cpu {

using runtime::cpu_abi::Frame;

Ty register_type(const tile::Type& type) {
  if (type.is_pointer()) return kPointer;
  if (type.scalar == tile::Scalar::F32) return kF32;
  if (type.scalar == tile::Scalar::F64) return kF64;
  return {Ty::Kind::Int, tile::bit_width(type.scalar)};
}

Context::Context(Code& code, const tile::Module& module, const Analysis& analysis,
                 const Storage& storage, const Options& options)
    : code(code),
      module(module),
      analysis(analysis),
      storage(storage),
      options(options),
      values_(analysis.function().types.size()),
      arena_(frame_field(offsetof(Frame, arena), kPointer)) {}

Val Context::length(tile::Dim dim) const {
  return tile::is_dynamic(dim) ? extents.at(tile::extent_of(dim)) : code.index(dim);
}

Val Context::elements(const tile::Shape& shape) const {
  Val count = code.index(1);
  for (const tile::Dim dim : shape) count = count * length(dim);
  return count;
}

Val Context::allocate(const Buffer& buffer, const tile::Type& type) {
  if (buffer.offset) return code.offset(arena_, *buffer.offset);
  // Floats cannot wrap around to a size that looks small.
  Val rough_size = code.real(kF64, 1);
  for (const tile::Dim dim : type.shape) rough_size = rough_size * convert(length(dim), kF64);
  return reserve(buffer.slot,
                 select(rough_size < 0x1p58, elements(type.shape) * element_bytes(type), -1));
}

Val Context::reserve(int slot, Val bytes) {
  const Val memory = code.call(frame_field(offsetof(Frame, reserve), kPointer), kPointer,
                               {frame(), code.index(slot), bytes});
  fail_if(equal(memory, code.zero(kPointer)),
          {ErrorKind::Runtime, "out of memory for a CPU kernel's scratch"});
  return memory;
}

Val Context::frame_field(size_t offset, Ty type) const {
  return code.load(type, code.offset(frame(), offset));
}

void Context::set_frame_field(size_t offset, Val value) const {
  code.store(value, code.offset(frame(), offset));
}

void Context::fail_if(Val condition, const Failure& failure,
                      const std::function<void()>& describe) {
  if (condition.known() == 0) return;
  const auto same = [&](const Failure& other) {
    return other.kind == failure.kind && other.message == failure.message;
  };
  const int64_t number = std::ranges::find_if(failures, same) - failures.begin();
  if (number == std::ssize(failures)) failures.push_back(failure);

  Label failed = code.new_label();
  Label passed = code.new_label();
  code.branch(condition, failed, passed, Odds::Unlikely);
  code.move_to(failed);
  if (describe) describe();
  code.return_value(code.index(number));
  code.move_to(passed);
}

void Context::blame_program() const { set_frame_field(offsetof(Frame, failed_program), program); }

}  // namespace tilefuse::cpu
