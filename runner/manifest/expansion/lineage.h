// What a job that is made by `from` takes from its parent, and a refit from its winner.
#pragma once

#include <functional>
#include <set>
#include <string_view>

#include "runner/job/job.h"
#include "runner/manifest/entries/outline.h"
#include "runner/manifest/expansion/draft.h"

namespace packrun::manifest {

/// Copies the parent's keys of `group`, a key or a mapping of them, but for those of which
/// `is_own` says that the child has set them, or a rival of theirs.
void inherit(std::string_view group, const Settings& parent, const ApplicableKeys& schema,
             const std::function<bool(std::string_view)>& is_own, Settings& child);

/// Sets the keys that make a child's id depend on its parent: `parent`, and `parent.save.weights`
/// if those are the best ones.
void name_parent(const Job& parent, Settings& child);

/// For `from.resume`: gives the child each setting of the parent that it does not write itself, and
/// reports those that it writes and that the parent's state would not fit.
void resume_parent(const Job& parent, Draft& draft, Settings& child, DiagnosticSink& diagnostics);

/// Whether name_parent() or resume_parent() may set it, to say how the job starts.
bool names_parent(std::string_view key);

/// Sets `from.best` and `from.mean_over`, which count for the id.
void name_selection(const Best& best, Settings& child);

/// Sets the keys of `search`, which count for the id: a sample that repeats another is a job of its
/// own, as it is a trial of its own to the sampler.
void name_sample(const SearchSpec& search, size_t sample, Settings& settings);

/// Sets the keys that only show in the results: `from`, and `parent.KEY` for each key that the
/// parent's stack sweeps or that the parent shows likewise.
void show_parent(const Job& parent, const Stack& parents_stack, Settings& child);

/// Likewise for a refit: `from`, and what the winner shows of its own parent.
void show_winner(const Job& winner, Settings& refit);

/// What a job of an entry with `from.mean_over` takes from one of the winners.
struct Refit {
  const Entry& entry;
  const Job& winner;
  const ApplicableKeys& winners_schema;
  const std::set<std::string>& tuned_keys;
  std::function<const ApplicableKeys&(const Choices&)> schema_of;
  DiagnosticSink& diagnostics;

  void take_settings(Draft& draft, Settings& settings) const;
  void drop_what_needs_others(Draft& draft, Settings& settings) const;
};

}  // namespace packrun::manifest
