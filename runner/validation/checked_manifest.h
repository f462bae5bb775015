// Validation: all that can be found wrong with a manifest before a job starts.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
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
  /// Unless it is empty, not all jobs have been tried, and only `manifest` is of any use.
  std::string why_untried;
};

/// $PACKRUN_PLUGIN_PATH, then the folder of the built-in plugins.
std::vector<std::filesystem::path> plugin_folders();

/// Reads the manifest, and has a worker try each distinct model on its data and weights. That is
/// left to the run if only the run will have the files, and for a submission unless it is light
/// work.
CheckedManifest check_manifest(const std::filesystem::path& file,
                               const std::vector<std::string>& overrides, ValidationClient& client,
                               Purpose purpose = Purpose::run);

/// This host, for a manifest of commands alone. Nothing if a worker must be asked.
std::optional<HostDescription> host_for_commands(const CheckedManifest& checked);

/// Throws SetupError if a job is a command, which `tool` cannot look into.
void refuse_commands(const CheckedManifest& checked, const std::string& tool);

/// "FILE:LINE" of a job's model.
std::string where_stated(const Manifest& manifest, size_t job);

/// Makes the jobs as a run would send them to a worker. One with a parent gets its statistics,
/// since its weights do not exist yet.
void prepare_for_timing(CheckedManifest& checked);

}  // namespace packrun
