#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"

/// The graph as PyTorch hands it over: calls of ATen ops, each result with eager's layout.
namespace tilefuse::graph::source {

/// An index into Graph::values.
struct ValueId {
  int index = 0;
};

struct TensorType {
  Layout layout;  ///< Its offset is the one within its storage.
  Device device;
};

/// Anything that only the host understands.
struct Opaque {};

using ValueType = std::variant<std::monostate, TensorType, Scalar, Opaque>;

struct Argument {
  std::variant<std::monostate, Scalar, std::string, DType, Device, ValueId, std::vector<Argument>,
               Opaque>
      value;
};

struct Op {
  std::string name;  ///< Such as "aten.add.Tensor".
  std::vector<std::string> parameters;
  std::vector<bool> optional;  ///< For each parameter, whether its type admits None.
  bool is_view = false;        ///< Whether its results are views of its first argument.
  bool aliases = false;        ///< Whether its results may share memory with any argument.
  bool has_effect = false;     ///< Such as drawing random numbers, or printing.
};

/// What a call of `tilefuse.launch` has beside its arguments.
struct Launch {
  struct Pointer {
    int root = 0;  ///< The position of the storage that it points into.
    DType dtype = DType::F32;
    int rank = 0;
  };

  UserKernel kernel;              ///< Without its expressions, which are the call's arguments.
  std::vector<Pointer> pointers;  ///< The kernel's first operands.
  bool has_effect = false;
};

struct Call {
  int op = 0;                       ///< In Graph::ops.
  std::vector<Argument> arguments;  ///< One per parameter, with defaults filled in.
  std::vector<ValueId> operands;    ///< What the host needs in order to run it.
  std::vector<ValueId> mutated;     ///< The operands that it changes in place.
  std::vector<ValueId> results;     ///< With lists and tuples flattened.
  std::shared_ptr<const Launch> launch = {};
  runtime::Origin origin = {};
  /// Whether it is a part of PyTorch's attention, which masks with infinities of its own.
  bool masks = false;
};

struct Graph {
  std::vector<Op> ops;
  std::vector<ValueType> values;
  std::vector<Call> calls;
  std::vector<ValueId> inputs;
  /// What the user calls each input. One that a forward pass has saved for its backward has none.
  std::vector<std::string> input_names;
  std::vector<ValueId> constants;
  std::vector<ValueId> outputs;
  bool deterministic = false;  ///< PyTorch's `use_deterministic_algorithms`.
};

}  // namespace tilefuse::graph::source
