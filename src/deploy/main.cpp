// tilefuse-run.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdio>
#include <exception>

#include "deploy/run.h"
#include "runtime/validate.h"

namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

int parse_and_run(int count, char** arguments) {
  tilefuse::deploy::Command command;
  CLI::App app(
      "Runs a package that tilefuse.export wrote. It holds machine code, so run only "
      "packages that you trust.",
      "tilefuse-run");
  app.add_option("PACKAGE", command.package, "The package")->required();
  app.add_option("--inputs", command.inputs, "A safetensors file with each input, by name");
  app.add_option("--outputs", command.outputs, "The safetensors file to write the outputs to");
  app.add_flag("--describe", command.describe, "Print what the package needs, takes and gives");
  auto* bench = app.add_flag("--bench", command.bench, "Time loading, the first call and others");
  app.add_option("--seconds", command.seconds, "How long --bench goes on (default: 2)")
      ->check(CLI::Range(0.0, 86400.0))
      ->needs(bench);
  app.add_option("--threads", command.threads, "CPU threads (default: one for each core)")
      ->check(CLI::Range(0, 4096));
  app.add_option("--gpu", command.gpu, "The index of the GPU (default: 0)")
      ->check(CLI::Range(0, tilefuse::runtime::kMostDevices - 1));
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kMisused;
  }
  tilefuse::deploy::run(command);
  return std::fflush(stdout) == 0 ? 0 : kFailed;
}

}  // namespace

int main(int count, char** arguments) {
  try {
    return parse_and_run(count, arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tilefuse-run: %s\n", error.what());
    return kFailed;
  }
}
