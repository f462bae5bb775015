// Validation: all that can be found wrong with a manifest before a job starts.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "runner/manifest/manifest.h"
#include "runner/node/validation_client.h"
#include "schedulers/cost/needs.h"

namespace packrun {

namespace record {
class InputScanner;
}  // namespace record

struct CheckedManifest {
  Manifest manifest;  ///< its diagnostics include what the plugins found
  /// One for each job. `on_gpu` is set for those that would take a GPU if there were one.
  std::vector<JobNeeds> needs;
  /// One for each job, and never null. Alike jobs share one.
  std::vector<std::shared_ptr<const Inspection>> inspections;
  /// As those two, for each of Selections::variants.
  std::vector<JobNeeds> variant_needs;
  std::vector<std::shared_ptr<const Inspection>> variant_inspections;
  /// By JobNeeds::kind: a text that names the kind in every run, until its model's files change.
  std::vector<std::string> kind_keys;
  /// Knows the version of each file that was checked, and what else the workers found jobs to read.
  std::shared_ptr<record::InputScanner> scanner;
};

/// $PACKRUN_PLUGIN_PATH, then the folder of the built-in plugins.
std::vector<std::filesystem::path> plugin_folders();

/// Reads the manifest, and has a worker try each distinct model on its data and weights.
CheckedManifest check_manifest(const std::filesystem::path& file,
                               const std::vector<std::string>& overrides,
                               ValidationClient& examiner);

/// "FILE:LINE" of a job's model.
std::string where_stated(const Manifest& manifest, size_t job);

/// Lets jobs with a parent be timed before its weights exist, by giving them its statistics.
void stand_in_for_parents(CheckedManifest& checked);

}  // namespace packrun
