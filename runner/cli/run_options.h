// What `run` is told, which `batch` and `submit` pass on to it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runner/cli/command.h"
#include "runner/record/share.h"

namespace packrun::cli {

inline constexpr int kMostShares = 1000;

/// Holds Share::token, for the tasks of an array that `submit` has made.
inline constexpr const char* kSplitVariable = "PACKRUN_SPLIT";

struct RunOptions {
  std::string manifest;
  std::vector<std::string> overrides;
  std::optional<std::string> output;
  std::optional<std::string> device;
  std::optional<std::string> policy;
  std::optional<std::string> share;  ///< I/N
  std::optional<int64_t> max_rounds;
  bool rerun = false;
  bool retry_failed = false;

  /// They point into this object.
  std::vector<Option> options();

  /// `overrides`, with the one that --device stands for.
  std::vector<std::string> all_overrides() const;

  /// Throws SetupError unless `share` is none or I/N.
  std::optional<Share> parsed_share() const;
};

/// The arguments that give another process the same options.
std::vector<std::string> arguments_for(RunOptions options);

}  // namespace packrun::cli
