#pragma once

#include <cstdint>

/// What generated CPU code and the runtime agree on. Every field is 8 bytes wide on every target,
/// so the code generator can take offsets from these structs even when it compiles for another.
namespace tilefuse::runtime::cpu_abi {

/// Changes whenever older objects would misread anything below.
constexpr int64_t kVersion = 1;

constexpr const char* kEntrySymbol = "tilefuse_kernel";
constexpr const char* kInfoSymbol = "tilefuse_info";

/// Scratch memory is aligned to this, and this many bytes past a buffer's end may be read and
/// written back, so that a row's last vector needs no mask.
constexpr int64_t kScratchAlignment = 64;
constexpr int64_t kScratchSlack = 256;

/// The constant at kInfoSymbol.
struct Info {
  int64_t version;
  int64_t params;
  int64_t arena_bytes;
  int64_t work;           ///< About how many elements a program handles.
  int64_t checks_bounds;  ///< Whether the code reads Frame::bounds.
  int64_t may_wait;       ///< Whether the code calls Frame::wait.
};

/// The bytes that a pointer parameter may reach.
struct Bounds {
  uint64_t begin;
  uint64_t end;
};

enum class PrintAs : uint8_t { Nothing, Signed, Unsigned, Float, Hex };

/// One operand of a device_print. `rank` axis lengths follow it in memory.
struct PrintFormat {
  int64_t as = 0;        ///< A PrintAs.
  int64_t bytes = 0;     ///< Of an element.
  int64_t operand = -1;  ///< Its position, or -1 if it is the only one.
  int64_t rank = 0;
};

/// One thread's view of a launch.
struct Frame {
  const uint64_t* args;
  int64_t grid[3];
  void* arena;           ///< Info::arena_bytes of scratch.
  const Bounds* bounds;  ///< One per parameter.
  int64_t concurrent;    ///< Whether other threads may be running programs of this launch.

  /// Scratch whose size is known only at run time, or null if there is no memory. A slot keeps its
  /// address and contents while `bytes` does not grow.
  void* (*reserve)(Frame*, int64_t slot, int64_t bytes);
  /// `word` holds a double or an extended integer.
  void (*print)(Frame*, int64_t program, const char* prefix, const PrintFormat*, int64_t element,
                uint64_t word);
  /// Called now and then by a loop that polls memory and sees no change, with the number of such
  /// calls since the last change. Returns nonzero if the loop should give up.
  int64_t (*wait)(Frame*, int64_t earlier_calls);

  // Set before a failure is returned, where they help the message.
  int64_t failed_program;
  int64_t failed_offset;  ///< In elements from the argument.
};

/// Runs the programs from `begin` up to `end`, counted with axis 0 fastest. Returns kDone, or an
/// index into CpuCode::failures.
using Entry = int64_t (*)(Frame* frame, int64_t begin, int64_t end);
constexpr int64_t kDone = -1;

}  // namespace tilefuse::runtime::cpu_abi
