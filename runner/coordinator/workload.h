// What a run, real or planned, is given to do.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runner/cluster/devices.h"
#include "runner/coordinator/job_table.h"
#include "runner/job/run_directory.h"
#include "runner/profiling/profile_cache.h"
#include "runner/validation/checked_manifest.h"
#include "schedulers/packing/policy.h"

namespace packrun {

struct Workload {
  Policy policy;
  std::vector<OwnedDevice> devices;
  ProfileCache* profiles = nullptr;  ///< a real run also stores new ones there
  RunDirectory directory;            ///< empty for a simulated run
  JobTable jobs;
  size_t manifest_jobs = 0;  ///< those behind them in the table were added by a source
  std::vector<Dependency> dependencies;
  std::shared_ptr<InspectionIndex> inspections;  ///< null only if `profiles` is
  std::optional<int64_t> max_failures;
  std::string folder;  ///< the manifest's, where commands start
  bool uses_mps = false;

  /// Moves the manifest's jobs into the empty table. The devices must be set.
  void take_jobs(CheckedManifest& checked);

  /// Sends a job that would take a GPU to the CPU, if there is none.
  JobNeeds fit_to_devices(JobNeeds needs) const;

  /// Throws SetupError if a job asks for more GPUs than one node has.
  void require_gpus_together(const CheckedManifest& checked) const;

  /// The first of each type: the GPUs, and then a CPU.
  std::vector<DeviceIndex> device_of_each_type() const;
};

bool may_run_on(const JobNeeds& needs, const DeviceSpec& device);

/// Throws SetupError for any other text than parse_policy() reads.
Policy policy_named(const std::string& text);

}  // namespace packrun
