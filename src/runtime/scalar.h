#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/kernel.h"
#include "support/dtype.h"

namespace tilefuse::runtime {

/// A slot's value as a kernel receives it, in the low bytes of a word.
uint64_t encode_param(ParamType type, int64_t value);

/// One element as a slot's value: an integer, or the bits of a double.
int64_t decode_element(DType type, const std::byte* element);

}  // namespace tilefuse::runtime
