// `from: {best: METRIC}`: jobs whose settings are known only once others have been ranked.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/job/job.h"
#include "runner/job/metric_goal.h"

namespace packrun {

/// The candidates of one entry's `from.best`. Jobs are named by their place in the manifest.
struct Selection {
  std::string name;      ///< of the candidates' entry
  MetricGoal objective;  ///< it has a direction
  std::vector<size_t> candidates;
  /// By a candidate's id, a hash of its settings but those of `mean_over`. Empty without that key.
  std::unordered_map<std::string, std::string> group_by_id;
  std::set<std::string> tuned_keys;  ///< those that are swept, and not averaged over
  std::vector<std::string> across;   ///< dataset keys that are stated to leave the metric alike

  /// Without `mean_over` each candidate is a group of its own.
  std::string group_of(const std::string& id) const {
    return group_by_id.empty() ? id : group_by_id.at(id);
  }
};

/// A job that is made from a contest's winner, or from another open job. It has a variant for each
/// way in which that can turn out, so that all are checked before anything runs.
struct DeferredJob {
  std::optional<size_t> contest;
  size_t parent = 0;  ///< if it has no contest
  /// Places in Selections::variants, by the winning group or by the parent's id.
  std::unordered_map<std::string, size_t> variants;
  size_t first_variant = 0;
  /// Its row in the results until it is settled, with the settings that the variants agree in.
  Job stand_in;
};

struct Selections {
  std::vector<Selection> all;
  std::map<size_t, DeferredJob>
      open_jobs;                   ///< by place; Manifest::jobs has the first variant there
  std::deque<Job> variants;        ///< their ids differ from each other and from the jobs'
  std::set<size_t> saved_in_case;  ///< candidates that save weights only in case they win
};

}  // namespace packrun
