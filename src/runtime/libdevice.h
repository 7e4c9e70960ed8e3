#pragma once

#include <string_view>

namespace tilefuse::runtime {

/// The C function that computes what NVIDIA's libdevice names `symbol`, such as "__nv_erfinvf", for
/// one element. Null if Triton has no such function.
void* find_libdevice_function(std::string_view symbol);

}  // namespace tilefuse::runtime
