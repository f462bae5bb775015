#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runner/support/files.h"
#include "runner/support/subprocess.h"

namespace packrun {

/// The child that holds Optuna's samplers. `python/packrun/_sampler.py` has the messages, each a
/// line of JSON. Nothing here blocks.
class SamplerProcess {
 public:
  /// Throws SetupError if Python cannot be started.
  SamplerProcess();

  /// Queues a line for the next exchange().
  void send(const std::string& line) { outgoing_ += line + '\n'; }

  /// Returns the lines that have arrived. Throws SetupError if there are none and the child has
  /// ended.
  std::vector<std::string> exchange();

 private:
  FileDescriptor socket_;
  FileDescriptor output_ = memory_file();
  std::optional<Subprocess> child_;
  std::string outgoing_;
  std::string incoming_;
};

}  // namespace packrun
