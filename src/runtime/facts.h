#pragma once

#include <cstdint>
#include <vector>

#include "runtime/decisions.h"
#include "runtime/memo.h"
#include "runtime/program.h"

namespace tilefuse::runtime {

/// What is worked out from a Program once, so that no call has to.
struct ProgramFacts {
  struct BufferFacts {
    /// A step of the runtime's own reads or writes its memory.
    bool addressed = false;
    /// A fallback sees it, and may give it other memory.
    bool exposed = false;
    /// Integers that only library calls make and read: attention's random state. The library puts
    /// them on the host or the device as it sees fit, so they are passed along unchecked.
    bool library_state = false;
    /// The step whose library call returns it, or -1.
    int producer = -1;
  };

  /// Throws an InternalError if the Program refers to something that it does not have.
  explicit ProgramFacts(const Program& program);

  std::vector<int64_t> initial_values;  ///< The constants, and 0 elsewhere.
  std::vector<uint8_t> is_constant;
  std::vector<uint8_t> known_at_entry;  ///< Whether a slot follows from the inputs alone.
  std::vector<Slot> computed;           ///< The slots that apply a function, in order.
  std::vector<Slot> computed_late;      ///< Those of them that are not known at entry.

  std::vector<BufferFacts> buffers;
  /// By step, and one more for the outputs: the buffers that the runtime provides from there on.
  std::vector<std::vector<BufferId>> born;
  /// By step: the buffers that nothing uses after it.
  std::vector<std::vector<BufferId>> dying;

  bool calls_host_ops = false;  ///< Whether it has a matmul, a library call or a fallback.
  bool has_cuda_matmul = false;
  bool has_library_call = false;

  // What calls find out.
  /// Whether a TilingCheck is exact, by the values of its inputs and then its position.
  mutable Memo<std::vector<int64_t>, bool> tilings;
  mutable Decisions decisions;
};

}  // namespace tilefuse::runtime
