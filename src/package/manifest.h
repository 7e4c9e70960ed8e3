#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/precision.h"
#include "runtime/program.h"

/// One file that holds a Program and its weights. docs/package-format.md describes it.
namespace tilefuse::package {

/// A size that each call chooses.
struct Size {
  std::string name;
  int64_t least = 1;
  int64_t most = std::numeric_limits<int64_t>::max();
};

/// A length of `scale * sizes[size] + offset`, or just `offset` if there is no `size`.
struct Axis {
  std::optional<int> size = {};
  int64_t scale = 1;
  int64_t offset = 0;
  /// If there is one, it takes the place of the others, and only the Program can work it out.
  std::string formula = {};
};

/// An input or an output. A number has rank 0, and is on the CPU.
struct Port {
  std::string name;
  DType dtype = DType::F32;
  bool on_gpu = false;
  std::vector<Axis> axes = {};
  /// How the Program nests an input's axes, outermost first. If it is empty, they are in order.
  std::vector<int> order = {};
  bool is_written = false;
  /// If it is set, it is a number and no tensor. An input's value is checked as a length is.
  std::optional<Axis> number = {};
};

/// A tensor whose elements are in the file.
struct Weight {
  std::string name;
  DType dtype = DType::F32;
  bool on_gpu = false;
  std::vector<int64_t> sizes = {};
  std::vector<int64_t> strides = {};
  int64_t offset = 0;  ///< In bytes, from the start of the file.
};

/// The Program's inputs are the values of `sizes`, then `inputs`, then `state`. Its constants are
/// `weights`.
struct Manifest {
  std::string made_by;
  std::string cpu;  ///< The instruction set of its CPU code, if it has any.
  int gpu = 0;      ///< The architecture of its GPU code, such as 90 for sm_90, if it has any.
  runtime::MatmulPrecision precision;
  std::vector<Size> sizes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Weight> state;  ///< Each instance starts with a copy of these, and changes it.
  std::vector<Weight> weights;
  std::string python;  ///< JSON that says how Python nests the inputs and the outputs.
  std::vector<int64_t> checksums;
};

std::string serialize(const Manifest& manifest);
Manifest deserialize_manifest(std::string_view bytes);

/// Throws a UserError unless the two fit each other, and the Program needs nothing of PyTorch.
void validate(const Manifest& manifest, const runtime::Program& program);

/// Whether a step can run with no framework.
bool stands_alone(const runtime::Step& step);

/// Such as "2*batch + 1".
std::string text_of(const Axis& axis, const Manifest& manifest);
/// Such as "float32[batch, 768]".
std::string type_of(const Port& port, const Manifest& manifest);

}  // namespace tilefuse::package
