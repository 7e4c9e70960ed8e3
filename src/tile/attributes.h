#pragma once

#include <string_view>

/// The attributes that Tilefuse adds to Triton's, and that a code generator heeds.
namespace tilefuse::tile {

/// On a pointer parameter. Function::param_attrs says what it promises.
inline constexpr std::string_view kRestrict = "tf.restrict";
/// On an AddF, SubF or MulF: it is never part of a multiply-add.
inline constexpr std::string_view kRounded = "tf.rounded";
/// On a Store: it may write past the caches.
inline constexpr std::string_view kStreams = "tf.streams";

}  // namespace tilefuse::tile
