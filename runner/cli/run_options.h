// What `run` is told, which `batch` and `submit` pass on to it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runner/cli/command.h"

namespace packrun::cli {

struct RunOptions {
  std::string manifest;
  std::vector<std::string> overrides;
  std::optional<std::string> output;
  std::optional<std::string> device;
  std::optional<std::string> policy;
  bool rerun = false;
  bool retry_failed = false;

  /// They point into this object.
  std::vector<Option> options();

  /// `overrides`, with the one that --device stands for.
  std::vector<std::string> all_overrides() const;
};

/// The arguments that give another process the same options.
std::vector<std::string> arguments_for(RunOptions options);

}  // namespace packrun::cli
