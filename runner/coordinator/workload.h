// What a run, real or planned, is given to do.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runner/cluster/devices.h"
#include "runner/coordinator/dependencies.h"
#include "runner/job/run_directory.h"
#include "runner/profiling/profile_cache.h"
#include "runner/protocol/messages.h"
#include "runner/search/asha.h"
#include "schedulers/packing/policy.h"

namespace packrun {

/// It stands for the job's kind, on every device of that model.
struct KnownProfile {
  JobIndex job = 0;
  DeviceIndex device = 0;
  Profile profile;
};

/// What becomes of an open job, once those that it depends on have ended.
struct Settlement {
  /// Set if it is not to run: it is skipped, or this is its result from an earlier launch.
  std::optional<JobOutcome> outcome;
  bool follows_failure = false;  ///< for one that is skipped
  std::string note;
};

struct Workload {
  std::vector<Job> jobs;
  std::vector<JobNeeds> needs;  ///< one for each job
  Policy policy;
  std::vector<OwnedDevice> devices;
  std::vector<KnownProfile> profiles;                     ///< from before the run
  std::function<void(const KnownProfile&)> keep_profile;  ///< if set, hears of each new one
  /// From the start of coordinate() until the run begins to drain, as it would on a signal.
  std::optional<double> seconds_allowed;
  std::optional<int64_t> max_failures;
  RunDirectory directory;  ///< empty for a simulated run
  Dependencies pipeline;   ///< as it stands at the start
  Asha halving;            ///< likewise
  /// Those that are stand-ins, until `settle` replaces their elements of `jobs` and `needs`.
  std::set<JobIndex> open_jobs;
  std::function<Settlement(JobIndex)> settle;
  /// Of each job that saves weights, by its id.
  std::map<std::string, std::shared_ptr<const Inspection>> parents;
};

/// Throws SetupError for any other text than parse_policy() reads.
Policy policy_named(const std::string& text);

/// One job of each kind, with one device of each model that the kind may run on.
std::vector<std::pair<JobIndex, DeviceIndex>> profiles_needed(const Workload& workload);

/// Sets `profiles` from the cache, and `keep_profile` to store in it. `kind_keys` is by
/// JobNeeds::kind. The workload must not move, and the other two must outlive the run.
void use_cache(Workload& workload, ProfileCache& cache, const std::vector<std::string>& kind_keys);

}  // namespace packrun
