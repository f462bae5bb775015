// `from: {best: METRIC}` and `sweep.search`: jobs whose settings are known only once others have
// been ranked.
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
struct SearchSpec;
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

/// One sampler's course. An entry has one for each parent, and for each value of the axes that it
/// does not average over.
struct Search {
  const manifest::SearchSpec* spec = nullptr;
  std::vector<std::vector<size_t>> samples;  ///< the jobs of each
  std::optional<int64_t> series;             ///< its number, if the entry has several
};

/// A job that is made from a selection's winner, from a search's sample, or from a deferred parent.
struct DeferredJob {
  std::optional<size_t> selection;
  std::optional<size_t> parent;  ///< that of a plain `from`
  std::optional<size_t> search;
  std::vector<size_t> children;
  bool is_parent = false;   ///< it must save weights
  bool is_resumed = false;  ///< and its state
  /// What it would be for one winner of each sort that validation can tell apart, and for each of
  /// a search's trial draws. Never empty.
  std::vector<Job> examples;
  size_t first_winners_examples = 0;  ///< they come first, and differ only in what is drawn
  /// What it would be for each possible winner, if those are few enough to be tried.
  std::vector<Job> every_form;
  /// Its row in the results until it is resolved, with the settings that no winner changes.
  Job placeholder;
};

struct Selections {
  std::vector<Selection> all;
  std::vector<Search> searches;
  std::map<size_t, DeferredJob> deferred;  ///< by index; Manifest::jobs has the first example there
  std::set<size_t> saved_in_case;          ///< candidates that save weights only in case they win
  std::set<size_t> state_in_case;          ///< likewise their state
};

}  // namespace packrun
