#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "runner/manifest/manifest.h"
#include "tests/unit/scratch_folder.h"

namespace packrun::test {

using Texts = std::vector<std::string>;

/// A folder with manifests and the models mlp and convnet and the datasets synthetic and npy.
/// Only their descriptions are real: tests/e2e/test_manifest.py uses the plugins themselves.
class Project {
 public:
  Project();

  /// Writes `text` as study.yaml and loads it.
  Manifest load(const std::string& text, const Texts& overrides = {});
  Manifest load_file(const std::filesystem::path& file, const Texts& overrides = {});

  /// The jobs of a manifest that must have no errors.
  std::vector<Job> jobs(const std::string& text, const Texts& overrides = {});

  /// The only job of with_job(keys).
  Job job(const std::string& keys, const Texts& overrides = {});

  /// Checks that the manifest has exactly one error, and that its text holds each of `parts`.
  void refuses(const std::string& text, const Texts& parts, const Texts& overrides = {});

  ScratchFolder folder;
  Texts described;  ///< the file of each call of describe_plugin
};

/// Two lines that give every job a model and a dataset, and start the list of jobs.
inline const std::string kHead = "defaults: {model: mlp, dataset: synthetic}\njobs:\n";

/// A manifest whose line 3 is a job with these keys.
inline std::string with_job(const std::string& keys) {
  return kHead + "  - {" + keys + "}\n";
}

inline bool has_errors(const std::vector<Diagnostic>& diagnostics) {
  return std::ranges::count(diagnostics, Severity::error, &Diagnostic::severity) > 0;
}

/// Each diagnostic as it is printed.
std::string printed(const Manifest& manifest);

/// The jobs' values of a key, between spaces; "-" where it is not set.
std::string column(const std::vector<Job>& jobs, const std::string& key);

}  // namespace packrun::test
