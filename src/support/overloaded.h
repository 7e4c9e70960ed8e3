#pragma once

namespace tilefuse {

/// Builds a std::visit visitor from one lambda per alternative.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace tilefuse
