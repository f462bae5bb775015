#pragma once

#include <filesystem>
#include <string>

#include "runner/cli/command.h"
#include "runner/cli/progress.h"

namespace packrun::cli {

/// The summary with which a run ends: what it did, the best jobs, the failures, the time that
/// packing saved, and what to type next.
class Closing {
 public:
  Closing(std::string name, std::filesystem::path directory);

  /// Only once the record is synced, since a job that it names counts as reported. A large run
  /// also leaves what it finds here for `packrun status`.
  void sum_up(const Progress& progress, const Backlog& backlog, const record::Record& record);

  std::string text(ExitStatus status, double seconds) const;

 private:
  std::string name_;
  std::filesystem::path directory_;
  std::string counts_ = "stopped";
  std::string findings_;
};

}  // namespace packrun::cli
