// Predicts a run, by giving the real scheduler a simulator in place of the devices.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "runner/coordinator/workload.h"
#include "runner/validation/checked_manifest.h"

namespace packrun {

/// The jobs of one name that end on one sort of device.
struct PlannedGroup {
  std::string name;
  std::string device;  ///< "cpu" or "cuda"
  size_t jobs = 0;
  double seconds_alone = 0;  ///< their mean
  int max_co_runners = 0;
  double end_seconds = 0;
};

struct Plan {
  size_t jobs = 0;
  std::string devices;
  std::string note;  ///< what it assumes, if this host has no GPU
  double startup_seconds = 0;
  double makespan_seconds = 0;  ///< with the start-up
  std::vector<PlannedGroup> groups;
};

/// Profiles, and caches, each kind that is not cached. Throws SetupError if one cannot run.
/// `devices` is how many GPUs, or else cores; by default, what this host has. `start` is when the
/// client was started, since a run has the same start-up.
Plan make_plan(CheckedManifest checked, ValidationClient& client, Policy policy,
               std::optional<int> devices, std::chrono::steady_clock::time_point start);

}  // namespace packrun
