#pragma once

#include <string>

#include "package/format.h"

namespace tilefuse::package {

/// What a package needs, takes and gives, in lines for people to read.
std::string describe(const Manifest& manifest, const runtime::Program& program);

}  // namespace tilefuse::package
