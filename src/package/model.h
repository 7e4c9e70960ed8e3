#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "package/files.h"
#include "package/format.h"
#include "runtime/executable.h"

namespace tilefuse::package {

/// What a package runs under: PyTorch, or the runtime's own host.
struct Environment {
  runtime::Host& host;
  runtime::ArenaPool& arenas;
  /// A CPU tensor of memory that it does not own.
  std::function<runtime::Tensor(std::byte* data, const runtime::Layout&)> wrap;
  int gpu = 0;  ///< The index of the device, if the package needs one.
};

/// A package that is ready to run: its code, and the weights that all its instances share.
class Model {
 public:
  /// The host and the arenas must outlive it.
  Model(const std::filesystem::path& path, Environment environment);

  const Manifest& manifest() const { return manifest_; }
  const runtime::Executable& executable() const { return *executable_; }
  Device device_of(bool on_gpu) const {
    return on_gpu ? Device{Device::Kind::Cuda, environment_.gpu} : Device{};
  }

 private:
  friend class Instance;

  void check_processors(const std::string& name) const;
  /// The weight's bytes where they lie in the file, and in memory of their own on its device.
  runtime::Tensor mapped_bytes(const Weight& weight) const;
  runtime::Tensor copied_bytes(const Weight& weight) const;
  runtime::Tensor view_of(const runtime::Tensor& bytes, const Weight& weight) const;
  std::vector<runtime::Value> load_weights() const;
  /// Waits for the copies that have been queued, which other streams may read.
  void finish_copies() const;

  Environment environment_;
  MappedFile file_;
  Manifest manifest_;
  std::unique_ptr<runtime::Executable> executable_;
};

/// A model with state of its own. Many threads may run it, and take turns only if it has any.
class Instance {
 public:
  /// The model must outlive it.
  explicit Instance(const Model& model);

  /// Takes one value for each of the manifest's inputs, with any strides, and gives outputs that
  /// are dense and share memory with nothing. With `lanes`, CUDA graphs may replace launches.
  std::vector<runtime::Value> run(std::span<const runtime::Value> inputs, runtime::Lanes* lanes);

 private:
  const Model& model_;
  std::vector<runtime::Tensor> state_;
  std::mutex mutex_;
};

}  // namespace tilefuse::package
