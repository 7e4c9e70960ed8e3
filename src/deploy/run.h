#pragma once

#include <string>

namespace tilefuse::deploy {

/// What `tilefuse-run` is asked for.
struct Command {
  std::string package;
  std::string inputs;
  std::string outputs;
  bool describe = false;
  bool bench = false;
  double seconds = 2;
  int threads = 0;
  int gpu = 0;
};

/// Prints to standard output, and throws if it fails.
void run(const Command& command);

}  // namespace tilefuse::deploy
