// `from: {best: METRIC}`: jobs whose settings are known only once others have been ranked.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runner/job/job.h"
#include "runner/job/metric_goal.h"

namespace packrun {

namespace manifest {
struct Entry;
}  // namespace manifest

/// One entry's `from.best`. Jobs are named by their index in the manifest, and lists ascend.
struct Selection {
  const manifest::Entry* entry = nullptr;
  std::string name;  ///< of the candidates' entry
  MetricGoal goal;   ///< it has a direction
  bool averages = false;
  std::vector<size_t> candidates;
  std::set<size_t> awaited;          ///< those, and the jobs whose weights they may start from
  std::vector<size_t> jobs;          ///< that are made from the winner
  std::set<std::string> groups;      ///< of its examples; all, if a later refit may repeat it
  std::string id_salt;               ///< keeps its ids from those of refits with too many groups
  std::set<std::string> tuned_keys;  ///< those that are swept, and not averaged over
  std::vector<std::string> across;   ///< dataset keys that are stated to leave the metric alike
  /// What a refit takes of each candidate's `save`: not what later entries have asked of it.
  std::map<size_t, Settings::Entries> saves;
};

/// A job that is made from a selection's winner, or from another deferred job.
struct DeferredJob {
  std::optional<size_t> selection;
  size_t parent = 0;  ///< if it has no selection
  std::vector<size_t> children;
  bool is_parent = false;  ///< it must save weights
  /// What it would be for one winner of each sort that validation can tell apart. Never empty.
  std::vector<Job> examples;
  /// Its row in the results until it is resolved, with the settings that no winner changes.
  Job placeholder;
};

struct Selections {
  std::vector<Selection> all;
  std::map<size_t, DeferredJob> deferred;  ///< by index; Manifest::jobs has the first example there
  std::set<size_t> saved_in_case;          ///< candidates that save weights only in case they win
};

}  // namespace packrun
