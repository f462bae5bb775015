// Validation: all that can be found wrong with a manifest before a job starts.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "runner/manifest/manifest.h"
#include "runner/node/validation_client.h"
#include "runner/validation/inspection_index.h"

namespace packrun {

struct CheckedManifest {
  Manifest manifest;  ///< its diagnostics include what the plugins found
  // As in CheckedJob, for each job.
  std::vector<JobNeeds> needs;
  std::vector<const Inspection*> inspections;
  /// Knows the version of each file that was checked, and what else the workers found jobs to read.
  std::shared_ptr<record::InputScanner> scanner = std::make_shared<record::InputScanner>();
  std::shared_ptr<InspectionIndex> index = std::make_shared<InspectionIndex>(scanner);
};

/// $PACKRUN_PLUGIN_PATH, then the folder of the built-in plugins.
std::vector<std::filesystem::path> plugin_folders();

/// Reads the manifest, and has a worker try each distinct model on its data and weights.
CheckedManifest check_manifest(const std::filesystem::path& file,
                               const std::vector<std::string>& overrides, ValidationClient& client);

/// "FILE:LINE" of a job's model.
std::string where_stated(const Manifest& manifest, size_t job);

/// Lets jobs with a parent be timed before its weights exist, by giving them its statistics.
void supply_parent_statistics(CheckedManifest& checked);

}  // namespace packrun
