#pragma once

#include <string>

#include "runtime/program.h"

/// Says where in the user's program things come from.
namespace tilefuse::runtime {

/// Such as " at model.py:12, in layers.3.mlp", or empty.
std::string describe(const Origin& origin);

/// The step's source ops, on one indented line for each of the user's. Each line begins with a
/// line break, so that the text can follow an error's message.
std::string describe_origins(const Program& program, const Step& step);

}  // namespace tilefuse::runtime
