// The words and the environment with which a command starts.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "runner/job/run_directory.h"
#include "runner/protocol/messages.h"
#include "runner/support/files.h"

namespace packrun::keeper {

/// A keeper has one, for all its commands.
class Invoker {
 public:
  explicit Invoker(RunDirectory directory);

  const RunDirectory& directory() const { return directory_; }

  /// Starts the command in a process group of its own, to be killed if this process is. Throws
  /// std::system_error if it cannot.
  pid_t start(const StartJob& order, const FileDescriptor& output);

 private:
  void claim_port();

  RunDirectory directory_;
  std::map<std::string, std::string> inherited_;  ///< NAME=VALUE by name
  std::map<std::string, std::string> programs_;   ///< by name and PATH
  FileDescriptor port_claim_;
  std::string port_;
};

/// What CUDA_VISIBLE_DEVICES must be for a child to see only those of this process's GPUs.
std::string visible_devices_for(const std::vector<int>& gpus);

/// As a shell in `folder` with that PATH would find it. Empty if there is no such program.
std::string find_program(const std::string& name, const std::string& search_path,
                         const std::filesystem::path& folder);

}  // namespace packrun::keeper
