#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace tilefuse {

/// Work that may take long. If it does, a line on the terminal says so until it ends. Work that
/// begins inside other work on the same thread takes over that line for a while.
class Progress {
 public:
  /// Without this call, nothing is shown or stopped. `check` throws if the user wants work to stop.
  /// It holds for the whole process, as the terminal and Ctrl-C do.
  static void enable(void (*check)());

  explicit Progress(std::string work);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Call these on the thread that began the work, wherever an exception leaves all in order.
  void count(size_t done, size_t total) const;
  static void stop_if_asked();

 private:
  class Line;

  std::string work_;
  std::shared_ptr<Line> line_;  ///< Null if there is no terminal.
  std::string outer_text_;
};

}  // namespace tilefuse
