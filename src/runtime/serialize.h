#pragma once

#include <string>
#include <string_view>

#include "runtime/program.h"

namespace tilefuse::runtime {

/// Without `with_reports`, what only reports show is left out.
std::string serialize(const Program& program, bool with_reports = true);
std::string serialize(const Kernel& kernel);

/// Gives a Program that has passed `validate`, or throws a UserError. There is no checksum here.
Program deserialize_program(std::string_view bytes);
Kernel deserialize_kernel(std::string_view bytes);

}  // namespace tilefuse::runtime
