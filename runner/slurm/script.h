// The batch script that `packrun submit` writes. Whatever its texts hold, they stay text.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runner/manifest/manifest.h"
#include "runner/slurm/tool.h"

namespace packrun::slurm {

struct Script {
  SbatchOptions options;
  std::filesystem::path folder;  ///< where the command runs
  std::map<std::string, std::string> variables;
  Words command;
  int64_t shares = 0;  ///< for an array: each task gives the command its --share

  std::string text() const;
  /// For sbatch's command line: the options with a line break, which no #SBATCH line can hold.
  Words other_options() const;
};

/// The manifest's `slurm` block, with what its jobs and requeueing need and it does not state. The
/// log goes into `log_folder`.
SbatchOptions options_for(const Manifest& manifest, const std::filesystem::path& log_folder);

/// Where options_for() sends the output of the job `number`.
std::filesystem::path default_log(const std::filesystem::path& log_folder,
                                  const std::string& number);

}  // namespace packrun::slurm
